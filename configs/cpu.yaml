# The best that two cores train within an hour a stage: GPT-2 at its own depth, in small batches.
model:
  blocks: 12
  dropout: 0.0 # one epoch sees nothing twice
data:
  batch_size: 3
pretrain:
  data:
    train_dialogues: 3000
    valid_dialogues: 300
  trainer:
    max_epochs: 1
finetune:
  trainer:
    max_epochs: 1
