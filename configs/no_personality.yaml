# Ablation: one constant marker in place of the personality.
model:
  personality: false
