# Ablation: neither personality nor pictures.
model:
  personality: false
  vision: false
