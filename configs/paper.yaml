# The paper's literal settings: Adam at a constant 1e-5, 8 dialogues a step, 10 epochs of pretraining,
# and fine-tuning until the loss stops falling.
data:
  batch_size: 8
optim:
  lr: 1.0e-5
  word_lr: 1.0e-5
  new_lr: 1.0e-5
  weight_decay: 0.0
  warmup: 0.0
  decay: false
trainer:
  gradient_clip_val: null
pretrain:
  trainer:
    max_epochs: 10
finetune:
  trainer:
    max_epochs: 100
    val_check_interval: 1.0
