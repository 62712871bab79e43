# Applied first by `pame finetune`.
init_from: checkpoints/pretrain
optim:
  patience: 2
trainer:
  max_epochs: 3
  val_check_interval: 0.5
  gradient_clip_val: 1.0
