# `demo` with `tiny`: the quick check, in one stage.
model:
  bits: null
  emotion_encoder: null
