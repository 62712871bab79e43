# `emotion` with `tiny`: the smallest useful encoder.
model:
  emotion_encoder: sentence-transformers/all-MiniLM-L6-v2
optim:
  encoder_lr: 1.0e-4
