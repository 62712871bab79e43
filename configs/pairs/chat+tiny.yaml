# `chat` with `tiny`: the small random model, with an instruct model's tokenizer and template.
model:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
  lora_rank: null
optim:
  lr: 3.0e-3
data:
  batch_size: 8
