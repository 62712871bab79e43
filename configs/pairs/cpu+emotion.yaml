# `emotion` with `cpu`: only the upper half of the encoder learns.
model:
  encoder_frozen: 0.5
optim:
  encoder_lr: 4.0e-5
finetune:
  trainer:
    max_epochs: 2
    val_check_interval: 1.0
