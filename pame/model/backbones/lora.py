"""peft's adapters, with a shorter forward pass."""

import warnings
from types import MethodType
from typing import Any

from torch import Tensor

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
    rows = states.flatten(0, -2)
    output = layer.base_layer(rows)
    down, up = (part[_NAME].weight.to(output.dtype) for part in (layer.lora_A, layer.lora_B))
    return output.addmm_(rows.to(output.dtype) @ down.T, up.T, alpha=SCALE).unflatten(0, states.shape[:-1])
