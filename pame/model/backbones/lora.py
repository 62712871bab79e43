"""peft's adapters, with a shorter forward pass."""

import warnings
from types import MethodType
from typing import Any

from torch import Tensor, nn

SCALE = 2  # alpha over the rank
_NAME = "default"  # what peft calls a sole adapter


def add_adapters(model: Any, rank: int) -> None:
    """To every linear layer but the head. All else is frozen."""
    from peft import LoraConfig, inject_adapter_in_model

    adapters = LoraConfig(r=rank, lora_alpha=SCALE * rank, target_modules="all-linear")
    with warnings.catch_warnings(action="ignore"):  # that it turns GPT-2's transposed layers round
        inject_adapter_in_model(adapters, model)
    for _, layer in _adapted(model):
        layer.forward = MethodType(_forward, layer)


def merge_adapters(model: nn.Module) -> None:
    for name, layer in _adapted(model):
        layer.merge()
        model.set_submodule(name, layer.get_base_layer())


def _adapted(model: nn.Module) -> list[tuple[str, Any]]:
    return [(name, module) for name, module in model.named_modules() if hasattr(module, "lora_A")]


def _forward(layer: Any, states: Tensor) -> Tensor:
    """peft's own casts the states to the adapters' fp32 and back, and scales and adds in further passes."""
    rows = states.flatten(0, -2)
    output = layer.base_layer(rows)
    down, up = (part[_NAME].weight.to(output.dtype) for part in (layer.lora_A, layer.lora_B))
    return output.addmm_(rows.to(output.dtype) @ down.T, up.T, alpha=SCALE).unflatten(0, states.shape[:-1])
