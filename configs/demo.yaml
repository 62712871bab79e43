# What `pame demo` adds to `chat` and `cpu`, for the bundled corpus `everyday`.
init_from: null
data:
  batch_size: 4
wandb:
  mode: disabled
trainer:
  max_epochs: 1
  val_check_interval: 1.0
