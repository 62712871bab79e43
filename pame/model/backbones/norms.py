"""A frozen RMSNorm in few passes. Through transformers' own, a CPU spends a tenth of a step on it.

Dimensions: H hidden size.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm


@torch.no_grad()
def fuse_norms(model: nn.Module) -> None:
    """Those that compute the plain formula, as a probe shows."""
    layer: Any
    for layer in model.modules():
        is_rms = type(layer).__name__.endswith("RMSNorm") and hasattr(layer, "variance_epsilon")
        weight = getattr(layer, "weight", None)
        if is_rms and weight is not None and weight.ndim == 1 and not weight.requires_grad:
            probe, weight = torch.linspace(-1, 2, len(weight))[None], weight.float()
            if layer(probe).float().allclose(rms_norm(probe, weight.shape, weight, layer.variance_epsilon)):
                layer.__class__ = FrozenRmsNorm


class FrozenRmsNorm(nn.Module):
    weight: Tensor
    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Tensor:
        states = hidden_states.to(self.weight.dtype)
        if not states.is_cpu:
            return rms_norm(states, self.weight.shape, self.weight, self.variance_epsilon)
        if states.requires_grad:
            return _Norm.apply(states, self.weight, self.variance_epsilon)
        return _normed(states, self.weight, self.variance_epsilon)[0]


def _normed(states: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """With the factors [..., 1] that it took."""
    wide = states.float()
    factors = torch.linalg.vector_norm(wide, dim=-1, keepdim=True).square_().div_(len(weight))
    factors = factors.add_(epsilon).rsqrt_()
    return (wide * factors).to(states.dtype).mul_(weight), factors


class _Norm(torch.autograd.Function):
    """Its gradient is that of a LayerNorm with a mean of zero, but for the term that centres it."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        output, factors = _normed(states, weight, epsilon)
        ctx.save_for_backward(states, weight, factors)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (states, weight, factors), [gradient] = ctx.saved_tensors, gradients
        means, wanted = torch.zeros_like(factors), [True, False, False]
        centred = torch.ops.aten.native_layer_norm_backward(
            gradient, states, weight.shape, means, factors.contiguous(), weight.float(), None, wanted
        )[0]
        centre = (gradient @ weight)[..., None] * factors / len(weight)
        return centred.add_(centre.to(centred.dtype)), None, None
