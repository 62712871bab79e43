# `chat` with `cpu`: a small base, for about an hour a stage on two cores.
model:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
optim:
  lr: 1.0e-3
data:
  batch_size: 8
pretrain:
  data:
    batch_size: 8
    train_dialogues: 3000
    valid_dialogues: 100
