# Ablation: plain causal attention along each path of the tree.
model:
  control_mask: false
