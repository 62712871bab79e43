"""The emotion head (Eq. 4): a linear classifier on the mean and the last of each turn's fused states."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, one_hot

from pame.encoding.tokens import Role, Tokens


class EmotionHead(nn.Module):
    def __init__(self, hidden_size: int, labels: int, dropout: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(labels, 2 * hidden_size))
        self.bias = nn.Parameter(torch.zeros(labels))
        self.dropout = nn.Dropout(dropout)

    def forward(self, turn_states: Tensor) -> Tensor:
        """[turns, 2 * hidden size] -> logits [turns, labels]."""
        return linear(self.dropout(turn_states), self.weight, self.bias).float()


def pool_turns(fused: Tensor, tokens: Tokens) -> Tensor:
    """[tokens, hidden size] -> [turns, 2 * hidden size]."""
    is_text = tokens.role == Role.TRUNK_TEXT
    states, member = fused[is_text], one_hot(tokens.turn[is_text]).T
    counts = member.sum(1)
    # A product, because a scattered sum has no fixed order on a GPU.
    mean = member.to(states.dtype) @ states / counts[:, None]
    return torch.cat([mean, states[counts.cumsum(0) - 1]], dim=1)
