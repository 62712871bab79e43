seed: 0
init_from: null
run:
  dir: run
  overwrite: false
data:
  name: HERE/seen
  root: null
  batch_size: 8
  train_dialogues: null
  valid_dialogues: null
  speaker_changes_only: false
  clips: null
  iemocap_classes: 6
  split_seed: 0
  valid_share: 0.1
  test_share: 0.1
  columns:
    dialogue_id: dialogue_id
    speaker: speaker
    text: text
    turn: turn
    emotion: emotion
    personality: personality
    media: media
    media_start: media_start
    media_end: media_end
    media_side: media_side
vision:
  backend: transformers
  encoder: HERE/vit
  frames: 2
  grid: 1
  store: HERE/store
  batch_size: 16
  workers: null
  lavis_python: HERE/.venv-lavis/bin/python
model:
  base: base
  blocks: 1
  positions: null
  speakers: 16
  random_width: 8
  random_heads: 2
  text_depth: 0.75
  visual_width: 768
  dropout: 0.0
  picture_dropout: 0.15
  indicator: null
  personality: true
  personality_history: false
  personality_mixture: false
  vision: true
  control_mask: true
  residual: true
optim:
  lr: 0.0001
  word_lr: 0.0002
  new_lr: 0.03
  weight_decay: 0.01
  warmup: 0.06
  decay: true
  reply_weight: 1.0
  emotion_weight: 0.5
  patience: null
decode:
  top_p: 0.8
  temperature: 1.0
  max_steps: 30
  batch_size: 32
checkpoint:
  every_steps: 1000
hardware:
  pass_tokens: null
  checkpoint_activations: false
  compile: false
  compress_gradients: false
  tf32: true
wandb:
  mode: disabled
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
  max_epochs: 12
  val_check_interval: 1.0
  gradient_clip_val: 1.0
  precision: 32-true
  enable_progress_bar: false
