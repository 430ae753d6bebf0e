merge_method: dare_ties
base_model: base
models:
  - model: one
    parameters: {weight: 0.6, density: 0.5}
  - model: two
    parameters:
      density: [0.3, 0.7]
      weight: [{filter: mlp, value: 0.8}, {value: 0.4}]
parameters: {normalize: true}
tokenizer:
  source: union
  tokens: {b: {source: {kind: model_token, model: one, token_id: 2}, force: true}}
  pad_to_multiple_of: 4
chat_template: chatml
dtype: bfloat16
