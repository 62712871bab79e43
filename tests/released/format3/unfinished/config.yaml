seed: 0
init_from: null
run:
  dir: unfinished
  overwrite: false
data:
  name: HERE/chats
  root: null
  batch_size: 8
  train_dialogues: null
  valid_dialogues: null
  test_dialogues: null
  speaker_changes_only: false
  cut_long_turns: false
  replies_by: null
  clips: null
  iemocap_classes: 6
  split_seed: 0
  valid_share: 0.1
  test_share: 0.1
  columns:
    dialogue_id: dialogue_id
    turns: turns
    speaker: speaker
    text: text
    turn: turn
    emotion: emotion
    personality: personality
    intent: intent
    media: media
    media_start: media_start
    media_end: media_end
    media_side: media_side
    audio: audio
    audio_start: audio_start
    audio_end: audio_end
    turn_id: turn_id
  features: {}
vision:
  backend: transformers
  encoder: null
  frames: 4
  grid: 2
  store: null
  batch_size: 16
  workers: null
  lavis_python: HERE/.venv-lavis/bin/python
audio:
  encoder: null
  segments: 4
model:
  base: base
  lora_rank: 2
  chat_template: true
  system_prompt: You are a kind friend.
  control_dropout: 0.25
  emotion_encoder: null
  encoder_depth: 1.0
  encoder_frozen: 0.0
  blocks: 24
  positions: null
  speakers: 16
  random_width: null
  random_heads: 4
  text_depth: 0.75
  visual_width: 4
  dropout: 0.0
  picture_dropout: 0.15
  stream_dropout: 0.15
  indicator: null
  personality: true
  personality_history: false
  personality_mixture: false
  vision: true
  control_mask: true
  residual: true
  without_streams: []
optim:
  lr: 0.0002
  word_lr: 0.0002
  new_lr: 0.0005
  encoder_lr: 2.0e-05
  weight_decay: 0.01
  warmup: 0.06
  decay: true
  reply_weight: 1.0
  emotion_weight: 0.5
  control_emphasis: 0.0
  patience: 2
decode:
  top_p: 0.9
  temperature: 0.6
  max_steps: 8
  min_steps: 1
  top_k: 0
  num_beams: 1
  length_penalty: 1.0
  repetition_penalty: 1.0
  no_repeat_ngram_size: 0
  guidance: 2.0
  emotion_threshold: 0.5
  batch_size: 32
checkpoint:
  every_steps: 1000
hardware:
  pass_tokens: 1024
  checkpoint_activations: false
  compile: false
  compress_gradients: false
  tf32: true
wandb:
  mode: auto
  project: null
  entity: null
  name: null
  group: null
  tags: []
  samples: 8
  upload_model: false
  timeout: 30
slurm:
  nodes: 1
  gpus: 1
  cpus: 4
  memory: null
  time: 04:00:00
  partition: null
  account: null
  save_seconds: 180
  max_requeues: 100
  options: []
  setup: null
trainer:
  max_epochs: 2
  val_check_interval: 0.5
  gradient_clip_val: 1.0
  precision: 32-true
extra: {}
