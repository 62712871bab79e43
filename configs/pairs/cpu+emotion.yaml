# `emotion` with `cpu`: of the encoder's 24 layers, 12 are frozen, 9 learn and the top 3 are dropped.
model:
  encoder_depth: 0.875
  encoder_frozen: 0.55
optim:
  encoder_lr: 3.0e-5
finetune:
  trainer:
    max_epochs: 2
    val_check_interval: 1.0
