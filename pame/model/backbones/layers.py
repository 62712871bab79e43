"""The layers of GPT-2's blocks, from which the refine and fusion encoders are built too.

Dimensions: T tokens, A heads, D features a head.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from pame.cpu import Linear, project
from pame.model.attention import TreeAttention
from pame.model.backbones.base import Shape


class HeadProjections(nn.Module):
    """Queries, keys and values, or only the last two, from one product.

    The keys' bias is not trained: softmax cancels it, so Adam would follow mere rounding errors.
    """

    def __init__(self, shape: Shape, queries: bool = True) -> None:
        super().__init__()
        self.parts = (2 + queries, shape.num_heads, -1)
        packed = nn.Linear(shape.hidden_size, self.parts[0] * shape.hidden_size)
        self.weight, self.bias = packed.weight, packed.bias

    def forward(self, states: Tensor) -> tuple[Tensor, ...]:
        """[..., hidden size] -> [..., A, D] for each part."""
        bias: Tensor = self.bias
        if torch.is_grad_enabled():
            *queries, keys, values = bias.chunk(self.parts[0])
            bias = torch.cat([*queries, keys.detach(), values])
        return project(states, self.weight, bias).unflatten(-1, self.parts).unbind(-3)


class SelfAttention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(shape.hidden_size, shape.epsilon)
        self.input = HeadProjections(shape)
        self.output = Linear(shape.hidden_size, shape.hidden_size)

    def forward(self, states: Tensor, attention: TreeAttention, layer: int) -> Tensor:
        return self.output(attention(layer, *self.project(states)))

    def project(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.input(self.norm(states))


class FeedForward(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(shape.hidden_size, shape.epsilon)
        self.input = Linear(shape.hidden_size, shape.intermediate_size)
        self.output = Linear(shape.intermediate_size, shape.hidden_size)

    def forward(self, states: Tensor) -> Tensor:
        return self.output(gelu(self.input(self.norm(states)), approximate="tanh"))
