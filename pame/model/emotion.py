"""The emotion head (Eq. 4): a linear classifier on each turn's pooled states."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, one_hot

from pame.encoding.turn_text import TurnTokens
from pame.model.backbones.base import Shape
from pame.model.backbones.text_encoder import TextEncoder
from pame.model.fusion import CrossAttention
from pame.model.refine import Refined
from pame.model.standardiser import Standardiser

# Adam moves each of the head's weights by about the rate, so a wider input is scaled down.
FULL_SCALE_WIDTH = 128


class EmotionHead(nn.Module):
    def __init__(self, hidden_size: int, labels: int, dropout: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(labels, 2 * hidden_size))
        self.bias = nn.Parameter(torch.zeros(labels))
        self.dropout = nn.Dropout(dropout)

    def forward(self, turn_states: Tensor) -> Tensor:
        """[turns, 2 * hidden size] -> logits [turns, labels]."""
        return linear(self.dropout(turn_states), self.weight, self.bias).float()


class Shortcut(nn.Module):
    """From the mean of a turn's vectors straight to what the head reads.

    By way of attention alone, a small model gets far less from a voice than a linear probe does.
    """

    def __init__(self, width: int, hidden_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2 * hidden_size, width))
        self.scale = min(1, (FULL_SCALE_WIDTH / width) ** 0.5) * min(1, FULL_SCALE_WIDTH / hidden_size)

    def forward(self, stream: Refined, standardise: Standardiser) -> Tensor:
        """[turns, 2 * hidden size], and zero for a turn without the stream."""
        shares = stream.visible / stream.visible.sum(1, keepdim=True).clamp(min=1)
        return linear(self.scale * shares @ standardise(stream.features), self.weight)


class EmotionEncoder(nn.Module):
    """Gives the head each turn's states from a text encoder, and from the turn's streams."""

    def __init__(self, text: TextEncoder, shape: Shape) -> None:
        super().__init__()
        self.text, self.cross_attention = text, CrossAttention(shape, text.hidden_size)
        self.standardise = Standardiser(2 * text.hidden_size)
        self.scale = min(1, (FULL_SCALE_WIDTH / text.hidden_size) ** 0.5)
        for parameter in self.cross_attention.output.parameters():
            nn.init.zeros_(parameter)  # so that it starts by adding nothing

    def forward(self, tokens: TurnTokens, streams: Sequence[Refined]) -> Tensor:
        """[turns, 2 * hidden size]."""
        states = self.scale * self.standardise(self.turn_means(tokens))
        scene, halves = self.cross_attention.scene(streams, len(states)), states.view(2 * len(states), -1)
        turn = torch.arange(len(halves), device=states.device) // 2
        return states + self.cross_attention(halves, scene, turn).view_as(states)

    def turn_means(self, tokens: TurnTokens) -> Tensor:
        """They differ little between turns, so unstandardised they would take epochs to learn from."""
        return pool_turns(self.text(tokens), tokens.turn, tokens.is_scored).chunk(2, dim=1)[0]


def pool_turns(states: Tensor, turn: Tensor, is_text: Tensor) -> Tensor:
    """[tokens, hidden size] -> [turns, 2 * hidden size]: the mean and the last."""
    states, member = states[is_text], one_hot(turn[is_text]).T
    counts = member.sum(1)
    # A product, because a scattered sum has no fixed order on a GPU.
    mean = member.to(states.dtype) @ states / counts[:, None]
    return torch.cat([mean, states[counts.cumsum(0) - 1]], dim=1)
