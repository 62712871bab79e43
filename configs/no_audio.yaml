# Ablation: every turn is treated as having no sound.
model:
  without_streams: [audio]
