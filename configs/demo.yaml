# What `pame demo` adds to `chat` and `cpu`, for the bundled corpus `everyday`.
init_from: null
model:
  base: HuggingFaceTB/SmolLM2-360M-Instruct
optim:
  lr: 8.0e-4
  control_emphasis: 0 # this corpus overstates its controls itself
data:
  batch_size: 3
  train_dialogues: 210
wandb:
  mode: disabled
trainer:
  max_epochs: 1
  val_check_interval: 1.0
