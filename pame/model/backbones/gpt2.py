"""GPT-2, but over a flat run of tokens whose attention pattern the caller supplies.

It takes embeddings rather than ids, also returns the states of one inner block, and has no dropout on
attention weights, which would rule out the fused kernel on a CPU.

Dimensions: T tokens, W width.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu
from torch.utils.checkpoint import checkpoint

from pame.cpu import Linear, project
from pame.model.attention import TreeAttention
from pame.model.dropout import Dropout


@dataclass(frozen=True)
class Shape:
    vocabulary: int
    positions: int
    width: int
    heads: int
    blocks: int
    hidden: int
    epsilon: float = 1e-5


class SelfAttention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.norm = nn.LayerNorm(shape.width, shape.epsilon)
        self.input = Linear(shape.width, 3 * shape.width)
        self.output = Linear(shape.width, shape.width)

    def forward(self, states: Tensor, attention: TreeAttention, layer: int) -> Tensor:
        return self.output(attention(layer, self.project(states)))

    def project(self, states: Tensor) -> Tensor:
        return self.input(self.norm(states)).unflatten(1, (3, self.heads, -1))


class FeedForward(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(shape.width, shape.epsilon)
        self.input = Linear(shape.width, shape.hidden)
        self.output = Linear(shape.hidden, shape.width)

    def forward(self, states: Tensor) -> Tensor:
        return self.output(gelu(self.input(self.norm(states)), approximate="tanh"))


def silence(*projections: nn.Linear) -> None:
    """Zero output projections, so that their layers start by adding nothing."""
    for projection in projections:
        for parameter in projection.parameters():
            nn.init.zeros_(parameter)


class Block(nn.Module):
    def __init__(self, shape: Shape, dropout: float) -> None:
        super().__init__()
        self.attention = SelfAttention(shape)
        self.feed_forward = FeedForward(shape)
        self.dropout = Dropout(dropout)
        # The work on each token alone, which can be compiled. Attention has other shapes in every batch.
        self.halves: tuple[Callable[..., Tensor], ...] = (SelfAttention.project, Block.finish)

    def forward(self, states: Tensor, attention: TreeAttention, layer: int) -> Tensor:
        begin, finish = self.halves if self.training else (SelfAttention.project, Block.finish)
        return finish(self, states, attention(layer, begin(self.attention, states)))

    def finish(self, states: Tensor, attended: Tensor) -> Tensor:
        states = states + self.dropout(self.attention.output(attended))
        return states + self.dropout(self.feed_forward(states))


class Generator(nn.Module):
    def __init__(self, shape: Shape, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.words = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Embedding(shape.positions, shape.width)
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(Block(shape, dropout) for _ in range(shape.blocks))
        self.norm = nn.LayerNorm(shape.width, shape.epsilon)
        self.checkpoint_activations = False

    def forward(
        self, embeddings: Tensor, positions: Tensor, attention: TreeAttention, depth: int = 0
    ) -> tuple[Tensor, Tensor]:
        """The last states and those after `depth` blocks, both [T, W] and through the final norm."""
        states = inner = self.dropout(embeddings + self.positions(positions))
        for layer, block in enumerate(self.blocks):
            if self.checkpoint_activations and self.training:
                states = checkpoint(block, states, attention, layer, use_reentrant=False)
            else:
                states = block(states, attention, layer)
            if layer + 1 == depth:
                inner = states
        return self.norm(states), self.norm(inner)

    def compile_blocks(self) -> None:
        """For training. All blocks share one compilation, for any number of tokens."""
        halves = tuple(torch.compile(half, dynamic=True) for half in (SelfAttention.project, Block.finish))
        for block in self.blocks:
            cast(Block, block).halves = halves

    def logits(self, states: Tensor) -> Tensor:
        return project(states, self.words.weight)

    @torch.no_grad()
    def centre_vocabulary(self) -> None:
        """Move the mean word embedding into the position embeddings, which changes no probability.

        GPT-2's logits lie near -100, where bf16 moves in steps of 0.5. This brings them near zero.
        """
        mean = self.words.weight.mean(0)
        self.words.weight -= mean
        self.positions.weight += mean
