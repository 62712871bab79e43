"""The residual connection (Eq. 8): I = W_G h + W_H H."""

import torch
from torch import Tensor, nn


class Residual(nn.Module):
    """Holds how far the two matrices have moved from their start, times the square root of the width.

    Adam moves every entry by about the learning rate. Unscaled, a few steps would swamp h.
    """

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.scale = hidden_size**-0.5
        self.from_generator = nn.Parameter(torch.zeros(hidden_size, hidden_size))
        self.from_fusion = nn.Parameter(torch.zeros(hidden_size, hidden_size))

    def forward(self, last: Tensor, fused: Tensor) -> Tensor:
        """W_G starts as the identity, and W_H as zero."""
        return last + self.scale * (last @ self.from_generator + fused @ self.from_fusion)

    def fusion_only(self, fused: Tensor, restored: Tensor) -> Tensor:
        """I = W_H H, with W_H starting as the identity on `restored`, which is H in h's units."""
        return restored + self.scale * (fused @ self.from_fusion)
