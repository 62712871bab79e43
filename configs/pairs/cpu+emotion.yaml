# `emotion` with `cpu`: only the upper half of the encoder learns.
model:
  encoder_frozen: 0.5
finetune:
  trainer:
    max_epochs: 2
