"""A Hugging Face model on rows: trained in a bare loop with PAME's optimiser and schedule, or generating."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from transformers import GenerationConfig, GPT2LMHeadModel

from pame.benchmark.rows import Batches, Row, prompt_inputs, training_inputs
from pame.config import Config
from pame.cpu import keep_freed_memory
from pame.distributed.launchers import launcher_layout
from pame.distributed.trainer import make_trainer
from pame.errors import UserError
from pame.training.hardware import training_precision
from pame.training.schedule import rate_share

AUTOCAST = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def one_device(config: Config, **arguments: Any) -> Trainer:
    """It settles the device and the precision of training, for both sides of a comparison."""
    if launcher_layout() or any(config.trainer.get(key, 1) != 1 for key in ("devices", "num_nodes")):
        raise UserError(
            "This runs on one device. Choose it with CUDA_VISIBLE_DEVICES or trainer.accelerator."
        )
    accelerator = config.trainer.get("accelerator", "auto")
    precision = config.trainer.get("precision") or training_precision(accelerator)
    return make_trainer({"accelerator": accelerator, "devices": 1, "precision": precision} | arguments)


def frozen_dtype(trainer: Trainer) -> torch.dtype:
    """Of a base under adapters."""
    return torch.bfloat16 if trainer.precision == "bf16-mixed" else torch.float32


def fastest_attention(trainer: Trainer) -> str:
    """On a CPU in bf16, plain products train faster than the fused kernel."""
    is_cpu = trainer.strategy.root_device.type == "cpu"
    return "eager" if is_cpu and trainer.precision == "bf16-mixed" else "sdpa"


def fast_options(dropout: float) -> dict[str, Any]:
    """For a GPT2Config: the fused GELU and attention, and dropout only where PAME has it."""
    return {
        "activation_function": "gelu_pytorch_tanh",
        "attn_implementation": "sdpa",
        "attn_pdrop": 0.0,
        "embd_pdrop": dropout,
        "resid_pdrop": dropout,
    }


def train_plain(
    model: GPT2LMHeadModel,
    batches: Batches,
    config: Config,
    inputs_of: Callable[[Sequence[Row]], dict[str, Tensor]] = training_inputs,
) -> Iterator[float]:
    """Yields each step's loss."""
    trainer, settings = one_device(config), config.optim
    device, dtype = trainer.strategy.root_device, AUTOCAST.get(trainer.precision)
    keep_freed_memory(device)
    parameters = list(torch.nn.Module.to(model, device).train().parameters())
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in parameters if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    for step, batch in enumerate(batches):
        inputs = {name: tensor.to(device) for name, tensor in inputs_of(batch).items()}
        with torch.autocast(device.type, dtype, enabled=dtype is not None):
            loss = model(**inputs, use_cache=False).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        if limit := config.trainer.get("gradient_clip_val"):
            torch.nn.utils.clip_grad_norm_(parameters, limit)
        for group in optimizer.param_groups:
            group["lr"] = settings.lr * rate_share(step, len(batches), settings)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        yield loss.item()


def generate_plain(
    model: Any, batch: Sequence[Row], steps: int, streamer: Any = None, **options: Any
) -> list[list[int]]:
    """`steps` tokens after each history, greedy unless `options` say otherwise."""
    keep_freed_memory(model.device)  # as PAME does
    inputs = {name: tensor.to(model.device) for name, tensor in prompt_inputs(batch).items()}
    settings = GenerationConfig(max_new_tokens=steps, pad_token_id=0, **{"do_sample": False} | options)
    output = model.generate(**inputs, generation_config=settings, streamer=streamer)
    assert output.shape[1] == inputs["input_ids"].shape[1] + steps
    return output[:, -steps:].tolist()
