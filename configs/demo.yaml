# What `pame demo` adds to `chat` and `cpu`, for the bundled corpus `everyday`.
init_from: null
model:
  base: HuggingFaceTB/SmolLM3-3B
  bits: 4
  system_prompt: You are an AI and a kind friend. Reply in one or two short sentences about what was just said.
  control_dropout: 0.4 # most replies are asked for with no control
  emotion_encoder: sentence-transformers/all-mpnet-base-v2
  encoder_frozen: 0.67
optim:
  lr: 2.0e-4
  encoder_lr: 1.0e-4
  control_emphasis: 0 # a large base obeys without it
decode:
  no_repeat_ngram_size: 0
  emotion_threshold: 1.0 # this base reads a feeling better than the head does, so it gets only a given one
wandb:
  mode: disabled
trainer:
  val_check_interval: 1.0
pretrain: # the emotion head alone, on the whole corpus
  optim:
    reply_weight: 0
  data:
    batch_size: 24
    train_dialogues: null
  trainer:
    max_epochs: 1
finetune: # the replies, on as few dialogues as teach brevity and the controls
  data:
    batch_size: 3
    train_dialogues: 30
  hardware:
    pass_tokens: 256
  trainer:
    max_epochs: 1
    limit_val_batches: 0
