merge_method: ties
base_model: base
models:
  - model: math
    parameters: {weight: 0.6, density: 0.5}
  - model: code
    parameters: {weight: 0.4, density: 0.5}
dtype: bfloat16
