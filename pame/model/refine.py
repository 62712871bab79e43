"""The refine encoder (Eq. 1-2): self-attention within a turn's vectors of one stream.

Dimensions: N turns, P of which have the stream, V vectors a turn, F features, W width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pame.cpu import Linear
from pame.encoding.batch import StreamBatch
from pame.gpu import fused_attention
from pame.model.backbones.base import Shape
from pame.model.backbones.layers import HeadProjections
from pame.model.standardiser import Standardiser


class Refined(NamedTuple):
    name: str
    states: Tensor  # [P * V, W]
    visible: Tensor  # [N, P * V]: which are each turn's
    features: Tensor  # [P * V, F], before they were refined


class RefineEncoder(nn.Module):
    def __init__(self, shape: Shape, width: int) -> None:
        super().__init__()
        self.standardise = Standardiser(width)
        self.project = nn.Sequential(Linear(width, shape.hidden_size), nn.LayerNorm(shape.hidden_size))
        self.input = HeadProjections(shape)
        self.output = Linear(shape.hidden_size, shape.hidden_size)
        self.norm = nn.LayerNorm(shape.hidden_size)

    def forward(self, features: Tensor, is_real: Tensor | None = None) -> Tensor:
        """[P, V, F] -> [P, V, W]. `is_real` [P, V] is false for padding."""
        states = self.project(self.standardise(features))
        queries, keys, values = (part.transpose(1, 2) for part in self.input(states))
        mask = None if is_real is None else is_real[:, None, None]
        mixed = fused_attention(queries, keys, values, mask).transpose(1, 2).flatten(2)
        return self.norm(states + self.output(mixed))

    def refine(self, name: str, stream: StreamBatch) -> Refined:
        states = self(stream.vectors, stream.is_real)
        owner = torch.arange(len(states), device=states.device).repeat_interleave(states.shape[1])
        visible = stream.index[:, None] == owner
        return Refined(
            name,
            states.flatten(0, 1),
            visible if stream.is_real is None else visible & stream.is_real.flatten(),
            stream.vectors.flatten(0, 1),
        )
