# Replies worth reading: an instruct model with LoRA, under its own chat template, with controls as words.
model:
  base: HuggingFaceTB/SmolLM3-3B
  lora_rank: 16
  chat_template: true
  system_prompt: You are a kind friend.
optim:
  lr: 2.0e-4
decode:
  top_p: 0.9
  temperature: 0.6
  max_steps: 64
  guidance: 2.0
hardware:
  pass_tokens: 1024 # fits the default base in 24 GB
pretrain:
  data:
    batch_size: 32
  trainer:
    max_epochs: 1
