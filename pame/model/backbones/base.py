"""What the rest of the model asks of a language model.

Dimensions: T tokens, H hidden size, V vocabulary.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from pame.model.attention import TreeAttention
from pame.model.backbones.vocabulary import Offsets

LARGE = 1e9  # weights


def is_large(origin: dict[str, Any] | None) -> bool:
    """By a backbone's origin. One of format 3 has no count, and keeps the ways of a small base."""
    return origin is not None and origin.get("weights", 0) >= LARGE


@dataclass(frozen=True)
class Shape:
    vocab_size: int
    max_positions: int
    hidden_size: int
    num_heads: int
    num_layers: int
    intermediate_size: int
    epsilon: float = 1e-5

    @property
    def layer_weights(self) -> int:
        """In the matrices of one plain transformer block."""
        return self.hidden_size * (4 * self.hidden_size + 2 * self.intermediate_size)


class Backbone(nn.Module, ABC):
    """It reads a flat run of tokens, in the pattern of attention that the caller supplies."""

    shape: Shape
    origin: dict[str, Any] | None = None  # what, besides its shape, builds it again

    @property
    @abstractmethod
    def input_embeddings(self) -> nn.Embedding: ...

    @abstractmethod
    def forward(
        self, embeddings: Tensor, positions: Tensor, attention: TreeAttention, depth: int = 0
    ) -> tuple[Tensor, Tensor]:
        """The last states and those after `depth` layers, both [T, H]."""

    @abstractmethod
    def logits(self, states: Tensor) -> Tensor:
        """[T, H] -> [T, V]."""

    @abstractmethod
    def token_losses(self, states: Tensor, targets: Tensor, offsets: Offsets | None = None) -> Tensor:
        """The cross-entropy [T] of the logits, in fp32."""

    @abstractmethod
    def checkpoint_activations(self) -> None:
        """From now on, training computes each layer again in the backward pass."""

    @abstractmethod
    def compile_layers(self) -> None:
        """For training."""

    def set_dropout(self, share: float) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = share

    def merge_adapters(self) -> None:
        """For inference alone."""
