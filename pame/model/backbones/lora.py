"""peft's adapters, with a shorter forward pass."""

import warnings
from types import MethodType
from typing import Any

import torch
from torch import Tensor

from pame.cpu import project

SCALE = 2  # alpha over the rank
_NAME = "default"  # what peft calls a sole adapter


def add_adapters(model: Any, rank: int) -> None:
    """To every linear layer but the head. All else is frozen."""
    from peft import LoraConfig, inject_adapter_in_model
    from peft.tuners.lora import Linear

    adapters = LoraConfig(r=rank, lora_alpha=SCALE * rank, target_modules="all-linear")
    with warnings.catch_warnings(action="ignore"):  # that it turns GPT-2's transposed layers round
        inject_adapter_in_model(adapters, model)
    for layer in model.modules():
        if type(layer) is Linear:  # not a mixture's experts
            layer.forward = MethodType(_forward, layer)  # type: ignore[method-assign]


def merge_adapters(model: Any) -> None:
    # Inner ones first, as those of a mixture's experts wrap each other.
    for name, layer in reversed(list(model.named_modules())):
        if hasattr(layer, "lora_A"):
            layer.merge()
            model.set_submodule(name, layer.get_base_layer())


def _forward(layer: Any, states: Tensor) -> Tensor:
    """peft's own casts the states to the adapters' fp32 and back, and scales and adds in further passes."""
    base, device = layer.base_layer, states.device.type
    weight = base.weight.T if layer.fan_in_fan_out else base.weight
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    rows, bias = states.flatten(0, -2).to(dtype), None if base.bias is None else base.bias.to(dtype)
    down, up = layer.lora_A[_NAME].weight, layer.lora_B[_NAME].weight
    return _Adapted.apply(rows, weight.to(dtype), bias, down, up).unflatten(0, states.shape[:-1])


class _Adapted(torch.autograd.Function):
    """Both ways, the adapter's product is added in place to the frozen layer's."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Any, down: Tensor, up: Tensor) -> Tensor:
        down, up = down.to(rows.dtype), up.to(rows.dtype).mul(SCALE)
        narrow = rows @ down.T
        ctx.save_for_backward(rows, weight, down, up, narrow)
        return project(rows, weight, bias).addmm_(narrow, up.T)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, None, None, Tensor, Tensor]:
        (rows, weight, down, up, narrow), [gradient] = ctx.saved_tensors, gradients
        of_narrow = gradient @ up
        of_rows = project(gradient, weight.T).addmm_(of_narrow, down) if ctx.needs_input_grad[0] else None
        return of_rows, None, None, of_narrow.T @ rows, gradient.T @ (narrow * SCALE)
