"""The fusion encoder (Eq. 3): self-attention over text, cross-attention to streams, feed-forward, norm.

Dimensions: T tokens, N turns, M vectors of all streams, A heads of D features, W width.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pame.cpu import Dropout, Linear
from pame.dialogue import VISION
from pame.gpu import fused_attention
from pame.model.attention import TreeAttention
from pame.model.backbones.base import Shape
from pame.model.backbones.layers import FeedForward, HeadProjections, SelfAttention
from pame.model.refine import Refined
from pame.model.standardiser import Standardiser

LAYER = -1  # its place in the attention cache, beside the generator's blocks


@dataclass
class Scene:
    """A batch's streams, ready to be attended to in any number of passes."""

    keys: Tensor  # [1, A, M, D]
    values: Tensor  # [1, A, M, D]
    visible: Tensor  # [N, M]: what each turn sees


class CrossAttention(nn.Module):
    def __init__(self, shape: Shape, text_size: int) -> None:
        super().__init__()
        self.num_heads = shape.num_heads
        self.no_picture = nn.Parameter(torch.zeros(shape.hidden_size))
        self.norm = nn.LayerNorm(text_size)
        self.query = Linear(text_size, shape.hidden_size)
        self.key_value = HeadProjections(shape, queries=False)
        self.output = Linear(shape.hidden_size, text_size)

    def scene(self, streams: Sequence[Refined], turns: int) -> Scene:
        unseen = torch.ones(turns, 1, dtype=torch.bool, device=self.no_picture.device)
        for stream in streams:
            if stream.name == VISION:
                unseen = ~stream.visible.any(1, keepdim=True)
        vectors = torch.cat([self.no_picture[None], *(stream.states for stream in streams)])
        keys, values = (part.transpose(0, 1) for part in self.key_value(vectors))
        return Scene(keys[None], values[None], torch.cat([unseen, *(s.visible for s in streams)], dim=1))

    def forward(self, states: Tensor, scene: Scene, turn: Tensor) -> Tensor:
        queries = self.query(self.norm(states)).unflatten(1, (self.num_heads, -1)).transpose(0, 1)
        mixed = fused_attention(queries[None], scene.keys, scene.values, scene.visible[turn])
        return self.output(mixed[0].transpose(0, 1).flatten(1))


class FusionEncoder(nn.Module):
    def __init__(self, shape: Shape, text_size: int, dropout: float) -> None:
        super().__init__()
        self.standardise = Standardiser(text_size)
        self.narrow = (
            nn.Identity() if text_size == shape.hidden_size else Linear(text_size, shape.hidden_size)
        )
        self.attention = SelfAttention(shape)
        self.cross_attention = CrossAttention(shape, shape.hidden_size)
        self.feed_forward = FeedForward(shape)
        self.norm = nn.LayerNorm(shape.hidden_size)
        self.dropout = Dropout(dropout)
        for layer in (self.attention, self.cross_attention, self.feed_forward):
            for parameter in layer.output.parameters():
                nn.init.zeros_(parameter)  # so that it starts by adding nothing

    def forward(self, text: Tensor, attention: TreeAttention, scene: Scene, turn: Tensor) -> Tensor:
        """The generator's states [T, W] -> H [T, W]. A token sees the streams of its `turn` [T]."""
        states = self.narrow(self.standardise(text))
        states = states + self.dropout(self.attention(states, attention, LAYER))
        states = states + self.dropout(self.cross_attention(states, scene, turn))
        return self.norm(states + self.dropout(self.feed_forward(states)))
