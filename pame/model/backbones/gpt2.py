"""The paper's generator. It departs from GPT-2 in having no dropout on attention weights, which would rule
out the fused kernel on a CPU. The names of its parts are those in stored weights.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pame.cpu import Dropout, project
from pame.model.attention import TreeAttention
from pame.model.backbones.base import Backbone, Shape
from pame.model.backbones.layers import FeedForward, SelfAttention
from pame.model.backbones.vocabulary import Offsets, vocabulary_losses


class Block(nn.Module):
    def __init__(self, shape: Shape, dropout: float) -> None:
        super().__init__()
        self.attention = SelfAttention(shape)
        self.feed_forward = FeedForward(shape)
        self.dropout = Dropout(dropout)

    def forward(self, states: Tensor, attention: TreeAttention, layer: int, halves: "Halves") -> Tensor:
        begin, finish = halves
        return finish(self, states, attention(layer, *begin(self.attention, states)))

    def finish(self, states: Tensor, attended: Tensor) -> Tensor:
        states = states + self.dropout(self.attention.output(attended))
        return states + self.dropout(self.feed_forward(states))


# A block's work on each token alone, which can be compiled. Attention has other shapes in every batch.
Halves = tuple[Callable, ...]
EAGER: Halves = (SelfAttention.project, Block.finish)


class Gpt2(Backbone):
    def __init__(self, shape: Shape, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.words = nn.Embedding(shape.vocab_size, shape.hidden_size)
        self.positions = nn.Embedding(shape.max_positions, shape.hidden_size)
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(Block(shape, dropout) for _ in range(shape.num_layers))
        self.norm = nn.LayerNorm(shape.hidden_size, shape.epsilon)
        self.recomputes, self.training_halves = False, EAGER

    @property
    def input_embeddings(self) -> nn.Embedding:
        return self.words

    def forward(
        self, embeddings: Tensor, positions: Tensor, attention: TreeAttention, depth: int = 0
    ) -> tuple[Tensor, Tensor]:
        states = inner = self.dropout(embeddings + self.positions(positions))
        halves = self.training_halves if self.training else EAGER
        for layer, block in enumerate(self.blocks):
            if self.recomputes and self.training:
                states = checkpoint(block, states, attention, layer, halves, use_reentrant=False)
            else:
                states = block(states, attention, layer, halves)
            if layer + 1 == depth:
                inner = states
        return self.norm(states), self.norm(inner)

    def logits(self, states: Tensor) -> Tensor:
        return project(states, self.words.weight)

    def token_losses(self, states: Tensor, targets: Tensor, offsets: Offsets | None = None) -> Tensor:
        return vocabulary_losses(states, self.words.weight, targets, offsets)

    def checkpoint_activations(self) -> None:
        self.recomputes = True

    def compile_layers(self) -> None:
        """All blocks share one compilation, for any number of tokens."""
        self.training_halves = tuple(torch.compile(half, dynamic=True) for half in EAGER)

    @torch.no_grad()
    def centre_vocabulary(self) -> None:
        """Move the mean token embedding into the position embeddings, which changes no probability.

        GPT-2's logits lie near -100, where bf16 moves in steps of 0.5. This brings them near zero.
        """
        mean = self.words.weight.mean(0)
        self.words.weight -= mean
        self.positions.weight += mean
