"""peft's adapters, with a shorter forward pass."""

import warnings
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from pame.config import ModelConfig
from pame.cpu import project
from pame.errors import UserError, suggest
from pame.weights.four_bits import FourBitLinear, bitsandbytes

USUAL_SCALE = 2  # alpha over the rank
_NAME = "default"  # what peft calls a sole adapter


def lora_config(model: Any, settings: ModelConfig) -> Any:
    """peft's. By default it adapts every linear layer but the head."""
    bitsandbytes()  # before peft imports it
    from peft import LoraConfig

    assert settings.lora_rank
    _check_targets(model, settings.lora_targets)
    blocks = model.config.get_text_config().num_hidden_layers
    left_alone = "|".join(map(str, range(blocks - max(1, round(settings.lora_depth * blocks)))))
    return LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha or USUAL_SCALE * settings.lora_rank,  # type: ignore[arg-type]
        target_modules=settings.lora_targets or "all-linear",
        # The first number in a layer's name is its block's.
        exclude_modules=rf"\D*\.({left_alone})\..*" if left_alone else None,
    )


def _check_targets(model: Any, targets: list[str]) -> None:
    """peft passes over a misspelt name, as long as another matches."""
    known = {
        name.rpartition(".")[2]
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | Conv1D) and layer is not model.get_output_embeddings()
    }
    for target in targets:
        if target not in known:
            raise UserError(
                f"model.lora_targets: the base's blocks have no '{target}'. {suggest(target, known)}"
            )


def add_adapters(model: Any, settings: ModelConfig) -> None:
    """All else is frozen."""
    adapters = lora_config(model, settings)
    from peft import inject_adapter_in_model
    from peft.tuners.lora import Linear

    with warnings.catch_warnings(action="ignore"):  # that it turns GPT-2's transposed layers round
        inject_adapter_in_model(adapters, model)
    for layer in model.modules():
        # A mixture's experts and layers in four bits keep peft's own.
        if type(layer) is Linear and not isinstance(layer.base_layer, FourBitLinear):
            layer.forward = MethodType(_forward, layer)  # type: ignore[method-assign]


def merge_adapters(model: Any) -> None:
    """Those of layers in four bits stay apart, as rounding would lose them."""
    # Inner ones first, as those of a mixture's experts wrap each other.
    for name, layer in reversed(list(model.named_modules())):
        if hasattr(layer, "lora_A") and not isinstance(layer.base_layer, FourBitLinear):
            layer.merge()
            model.set_submodule(name, layer.get_base_layer())


def _forward(layer: Any, states: Tensor) -> Tensor:
    """peft's own casts the states to the adapters' fp32 and back, and scales and adds in further passes."""
    base, device = layer.base_layer, states.device.type
    weight = base.weight.T if layer.fan_in_fan_out else base.weight
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    rows, bias = states.flatten(0, -2).to(dtype), None if base.bias is None else base.bias.to(dtype)
    down, up = layer.lora_A[_NAME].weight, layer.lora_B[_NAME].weight
    adapted = _Adapted.apply(rows, weight.to(dtype), bias, down, up, layer.scaling[_NAME])
    return adapted.unflatten(0, states.shape[:-1])


class _Adapted(torch.autograd.Function):
    """Both ways, the adapter's product is added in place to the frozen layer's."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Any, down: Tensor, up: Tensor, scale: float
    ) -> Tensor:
        ctx.scale = scale
        down, up = down.to(rows.dtype), up.to(rows.dtype).mul(scale)
        narrow = rows @ down.T
        ctx.save_for_backward(rows, weight, down, up, narrow)
        return project(rows, weight, bias).addmm_(narrow, up.T)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, None, None, Tensor, Tensor, None]:
        (rows, weight, down, up, narrow), [gradient] = ctx.saved_tensors, gradients
        of_narrow = gradient @ up
        of_rows = project(gradient, weight.T).addmm_(of_narrow, down) if ctx.needs_input_grad[0] else None
        return of_rows, None, None, of_narrow.T @ rows, gradient.T @ (narrow * ctx.scale), None
