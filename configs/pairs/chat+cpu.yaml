# `chat` with `cpu`: a small base, for at most about an hour a stage on two cores.
model:
  base: HuggingFaceTB/SmolLM2-135M-Instruct
optim:
  lr: 6.0e-4
  control_emphasis: 1.5
data:
  batch_size: 4
decode:
  temperature: 0.4
  guidance: 1.0 # on top of the emphasis, it costs a small model its sense
  # A small model falls into repeating its replies. The count includes five tokens of markup before each.
  no_repeat_ngram_size: 8
pretrain:
  data:
    batch_size: 4
    train_dialogues: 3000
    valid_dialogues: 100
