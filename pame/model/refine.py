"""The refine encoder (Eq. 1-2): self-attention within each picture's visual tokens.

Dimensions: P pictures, V visual tokens a picture, F features, W width.
"""

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from pame.cpu import Linear
from pame.model.backbones.base import Shape
from pame.model.backbones.layers import HeadProjections
from pame.model.standardiser import Standardiser


class RefineEncoder(nn.Module):
    def __init__(self, shape: Shape, visual_width: int) -> None:
        super().__init__()
        self.standardise = Standardiser(visual_width)
        self.project = nn.Sequential(Linear(visual_width, shape.hidden_size), nn.LayerNorm(shape.hidden_size))
        self.input = HeadProjections(shape)
        self.output = Linear(shape.hidden_size, shape.hidden_size)
        self.norm = nn.LayerNorm(shape.hidden_size)

    def forward(self, features: Tensor) -> Tensor:
        """[P, V, F] -> [P, V, W]."""
        states = self.project(self.standardise(features))
        queries, keys, values = (part.transpose(1, 2) for part in self.input(states))
        mixed = scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        return self.norm(states + self.output(mixed))
