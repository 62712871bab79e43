"""How a large pretrained model is held: in four bits or not, and whether it fits."""
