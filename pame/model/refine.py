"""The refine encoder (Eq. 1-2): self-attention within each picture's visual tokens.

Dimensions: P pictures, V visual tokens a picture, F features, W width.
"""

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from pame.cpu import Linear
from pame.model.backbones.gpt2 import Shape
from pame.model.standardiser import Standardiser


class RefineEncoder(nn.Module):
    def __init__(self, shape: Shape, visual_width: int) -> None:
        super().__init__()
        self.heads = shape.heads
        self.standardise = Standardiser(visual_width)
        self.project = nn.Sequential(Linear(visual_width, shape.width), nn.LayerNorm(shape.width))
        self.input = Linear(shape.width, 3 * shape.width)
        self.output = Linear(shape.width, shape.width)
        self.norm = nn.LayerNorm(shape.width)

    def forward(self, features: Tensor) -> Tensor:
        """[P, V, F] -> [P, V, W]."""
        states = self.project(self.standardise(features))
        queries, keys, values = self.input(states).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        return self.norm(states + self.output(mixed))
