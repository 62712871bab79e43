# Applied first by `pame pretrain`.
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
