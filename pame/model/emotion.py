"""The emotion head (Eq. 4): a linear classifier on the mean and the last of each turn's fused states."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, one_hot

from pame.encoding.tokens import Role, Tokens


class EmotionHead(nn.Module):
    def __init__(self, width: int, labels: int, dropout: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(labels, 2 * width))
        self.bias = nn.Parameter(torch.zeros(labels))
        self.dropout = nn.Dropout(dropout)

    def forward(self, fused: Tensor, tokens: Tokens) -> Tensor:
        """[tokens, width] -> logits [turns, labels]."""
        is_word = tokens.role == Role.TRUNK_WORD
        words, member = fused[is_word], one_hot(tokens.turn[is_word]).T
        counts = member.sum(1)
        # A product, because a scattered sum has no fixed order on a GPU.
        mean = member.to(words.dtype) @ words / counts[:, None]
        pooled = torch.cat([mean, words[counts.cumsum(0) - 1]], dim=1)
        return linear(self.dropout(pooled), self.weight, self.bias).float()
