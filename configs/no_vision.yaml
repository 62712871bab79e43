# Ablation: every turn is treated as having no picture.
model:
  vision: false
