"""A saved model -> one that is ready to answer on a device."""

from dataclasses import replace
from pathlib import Path

import torch

from pame.config import Config
from pame.cpu import pack_weights
from pame.errors import curing_out_of_memory
from pame.inference.decoding import check_decoding
from pame.model.bundle import Bundle
from pame.runs.saved_model import load_bundle

OTHER_DEVICE = "Choose a device with more free memory, such as cpu."


def load_for_answering(folder: Path, config: Config, device: torch.device) -> Bundle:
    """`config` comes from `inference_config`."""
    on_fast_gpu = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    in_bf16 = config.trainer.get("precision", "bf16-mixed" if on_fast_gpu else None) == "bf16-mixed"
    dtype = torch.bfloat16 if in_bf16 else torch.float32
    bundle = load_bundle(folder, dtype, config.model.base)
    network = bundle.network
    network.settings = replace(network.settings, system_prompt=config.model.system_prompt)
    check_decoding(network, config.decode)
    network.generator.merge_adapters()
    with curing_out_of_memory(OTHER_DEVICE):
        network.to(device)
    pack_weights(network.generator, dtype)
    return bundle
