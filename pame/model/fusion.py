"""The fusion encoder (Eq. 3): self-attention over text, cross-attention to a picture, feed-forward, norm.

Dimensions: T tokens, N turns, P pictures of V visual tokens, M = 1 + P * V, A heads of D features,
W width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from pame.cpu import Dropout, Linear
from pame.encoding.tokens import NONE
from pame.model.attention import TreeAttention
from pame.model.backbones.base import Shape
from pame.model.backbones.layers import FeedForward, HeadProjections, SelfAttention
from pame.model.standardiser import Standardiser

LAYER = -1  # its place in the attention cache, beside the generator's blocks


@dataclass
class Scene:
    """A batch's pictures, ready to be attended to in any number of passes."""

    keys: Tensor  # [1, A, M, D]
    values: Tensor  # [1, A, M, D]
    visible: Tensor  # [N, M]: what each turn sees


class CrossAttention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.num_heads = shape.num_heads
        self.no_picture = nn.Parameter(torch.zeros(shape.hidden_size))
        self.norm = nn.LayerNorm(shape.hidden_size)
        self.query = Linear(shape.hidden_size, shape.hidden_size)
        self.key_value = HeadProjections(shape, queries=False)
        self.output = Linear(shape.hidden_size, shape.hidden_size)

    def scene(self, refined: Tensor | None, picture: Tensor) -> Scene:
        """`refined` is [P, V, W], and `picture` [N] indexes it or is NONE."""
        visual, owner = self.no_picture[None], picture.new_tensor([NONE])
        if refined is not None:
            numbers = torch.arange(len(refined), device=picture.device)
            visual = torch.cat([visual, refined.flatten(0, 1)])
            owner = torch.cat([owner, numbers.repeat_interleave(refined.shape[1])])
        keys, values = (part.transpose(0, 1) for part in self.key_value(visual))
        return Scene(keys[None], values[None], picture[:, None] == owner)

    def forward(self, states: Tensor, scene: Scene, turn: Tensor) -> Tensor:
        queries = self.query(self.norm(states)).unflatten(1, (self.num_heads, -1)).transpose(0, 1)
        mixed = scaled_dot_product_attention(queries[None], scene.keys, scene.values, scene.visible[turn])
        return self.output(mixed[0].transpose(0, 1).flatten(1))


class FusionEncoder(nn.Module):
    def __init__(self, shape: Shape, text_size: int, dropout: float) -> None:
        super().__init__()
        self.standardise = Standardiser(text_size)
        self.narrow = (
            nn.Identity() if text_size == shape.hidden_size else Linear(text_size, shape.hidden_size)
        )
        self.attention = SelfAttention(shape)
        self.cross_attention = CrossAttention(shape)
        self.feed_forward = FeedForward(shape)
        self.norm = nn.LayerNorm(shape.hidden_size)
        self.dropout = Dropout(dropout)
        for layer in (self.attention, self.cross_attention, self.feed_forward):
            for parameter in layer.output.parameters():
                nn.init.zeros_(parameter)  # so that it starts by adding nothing

    def forward(self, text: Tensor, attention: TreeAttention, scene: Scene, turn: Tensor) -> Tensor:
        """The generator's states [T, W] -> H [T, W]. A token sees the picture of its `turn` [T]."""
        states = self.narrow(self.standardise(text))
        states = states + self.dropout(self.attention(states, attention, LAYER))
        states = states + self.dropout(self.cross_attention(states, scene, turn))
        return self.norm(states + self.dropout(self.feed_forward(states)))
