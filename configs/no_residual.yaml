# Ablation: replies are predicted from the fusion encoder alone.
model:
  residual: false
  # Otherwise the last blocks would be cut off too, and the row would measure that.
  text_depth: 1.0
