"""A saved model -> one that is ready to answer on a device."""

from pathlib import Path
from typing import Any

import torch

from pame.config import Config
from pame.cpu import has_fast_bf16, pack_weights
from pame.errors import curing_out_of_memory
from pame.inference.decoding import check_decoding
from pame.model.backbones.base import is_large
from pame.model.backbones.loading import warn_unless_base_fits
from pame.model.bundle import Bundle
from pame.runs.saved_model import load_bundle, read_manifest

OTHER_DEVICE = "Choose a device with more free memory, such as cpu."


def answering_precision(folder: Path, config: Config, device: torch.device) -> str:
    """Unless it is given: bf16 where the device has it, but on a CPU only for a large base."""
    if "precision" in config.trainer:
        return str(config.trainer["precision"])
    if device.type == "cuda":
        in_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        in_bf16 = device.type == "cpu" and has_fast_bf16() and is_large(read_manifest(folder)[1]["backbone"])
    return "bf16-mixed" if in_bf16 else "32-true"


def answering_trainer(config: Config) -> dict[str, Any]:
    """The Trainer's settings. A frozen base in bf16 is not autocast, as under `Responder`."""
    if config.model.lora_rank and config.trainer.get("precision") == "bf16-mixed":
        return config.trainer | {"precision": "32-true"}
    return config.trainer


def load_for_answering(folder: Path, config: Config, device: torch.device) -> Bundle:
    """`config` comes from `inference_config`."""
    settings = config.model
    in_bf16 = answering_precision(folder, config, device) == "bf16-mixed"
    dtype = torch.bfloat16 if in_bf16 else torch.float32
    if settings.lora_rank:
        warn_unless_base_fits(settings.base, dtype, settings.bits, device)
    bundle = load_bundle(
        folder, dtype, settings.base, system_prompt=settings.system_prompt, bits=settings.bits
    )
    network = bundle.network
    check_decoding(network, config.decode)
    network.generator.merge_adapters()
    with curing_out_of_memory(OTHER_DEVICE):
        network.to(device)
    pack_weights(network.generator, dtype)
    return bundle
