"""Bringing a pretrained model's states to a scale that a new layer can learn from."""

import torch
from torch import Tensor, nn


class Standardiser(nn.Module):
    """Scales each dimension by statistics that are measured once, so they depend on no batch or rank.

    A few dimensions hold nearly all the energy of a transformer's states, and a LayerNorm keeps it so.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def measure(self, states: Tensor, any_scale: bool = False) -> None:
        """With `any_scale`, a dimension that barely varies is not taken for noise, unless it is constant."""
        self.mean, deviation = states.mean(0), states.std(0, correction=0)
        varies = deviation > 1e-6 * self.mean.abs()
        self.deviation = deviation.where(varies, 1) if any_scale else deviation.clamp(min=1e-2)

    def forward(self, states: Tensor) -> Tensor:
        return (states - self.mean) / self.deviation

    def restore(self, states: Tensor) -> Tensor:
        return states * self.deviation + self.mean
