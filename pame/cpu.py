"""A linear layer that, for fp32 inference on a CPU, asks for oneDNN. On AMD that is much faster than MKL."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


def project(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    in_fp32 = states.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    inference = not torch.is_grad_enabled() and not torch.compiler.is_compiling()
    if states.is_cpu and in_fp32 and inference and len(states) and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")
    return linear(states, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return project(input, self.weight, self.bias)


def speed_up(model: nn.Module) -> None:
    """Give another library's model such layers, with its own weights."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
