merge_method: slerp
base_model: one
slices:
  - sources: &both
      - {model: one, layer_range: [0, 2]}
      - {model: two, layer_range: [0, 2]}
  - sources: *both
    parameters: {t: [0, 0.5, 1]}
parameters:
  t: 0.25
