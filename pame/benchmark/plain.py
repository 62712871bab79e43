"""Training a Hugging Face GPT-2 on padded rows, in a bare loop with PAME's optimiser and schedule."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import Trainer
from transformers import GPT2LMHeadModel

from pame.benchmark.rows import Batches, training_inputs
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


def fast_options(dropout: float) -> dict[str, Any]:
    """For a GPT2Config: the fused GELU and attention, and dropout only where PAME has it."""
    return {
        "activation_function": "gelu_pytorch_tanh",
        "attn_implementation": "sdpa",
        "attn_pdrop": 0.0,
        "embd_pdrop": dropout,
        "resid_pdrop": dropout,
    }


def train_plain(model: GPT2LMHeadModel, batches: Batches, config: Config) -> Iterator[float]:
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
        inputs = {name: tensor.to(device) for name, tensor in training_inputs(batch).items()}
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
