"""The memory that a model's weights take, and whether they fit."""

import logging
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch
from huggingface_hub import try_to_load_from_cache
from transformers import AutoConfig, AutoModelForCausalLM

from pame.cpu import release_pages, return_freed_memory
from pame.io.hub import is_hub_id
from pame.weights.four_bits import BYTES_A_WEIGHT, quantisable

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUP = Path("/proc/self/cgroup")

log = logging.getLogger(__name__)


def cast(parameter: torch.nn.Parameter, dtype: torch.dtype) -> None:
    """In place, and without the file's copy staying in memory beside the new one."""
    if parameter.dtype != dtype:
        stored = parameter.data
        parameter.data = stored.to(dtype)
        release_pages(stored)


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return_freed_memory()
    return min([psutil.virtual_memory().available, *_left_under_limits()])


def _left_under_limits() -> Iterator[int]:
    """A container or a job may have less than its machine."""
    lines = OWN_CGROUP.read_text().splitlines() if OWN_CGROUP.exists() else []
    for own in (Path(line.removeprefix("0::/")) for line in lines if line.startswith("0::/")):
        for group in (own, *own.parents):
            file = CGROUPS / group / "memory.max"
            if file.exists() and file.read_text().strip().isdigit():
                yield int(file.read_text()) - psutil.Process().memory_info().rss


def warn_unless_it_fits(
    source: str, dtype: torch.dtype, bits: int | None, device: torch.device, options: dict[str, str]
) -> None:
    """From its config, before the weights are fetched.

    `options` says how the user would ask for "bf16" and for "four bits", where that is possible.
    """
    cached = is_hub_id(source) and try_to_load_from_cache(source, "config.json")  # which asks no server
    config = AutoConfig.from_pretrained(
        cached if isinstance(cached, str) else source, trust_remote_code=False
    )
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    weights = sum(parameter.numel() for parameter in model.parameters())
    in_layers = sum(matrix.numel() for matrix in quantisable(model).values())
    sizes = {
        "bf16": 2 * weights,
        "four bits": BYTES_A_WEIGHT * in_layers + dtype.itemsize * (weights - in_layers),
    }
    needed = sizes["four bits"] if bits else dtype.itemsize * weights
    free = free_bytes(device)
    if needed <= free:
        return
    cures = [
        f"With {option} they take {sizes[way] / 1e9:.1f} GB."
        for way, option in options.items()
        if sizes[way] <= free
    ]
    log.warning(
        "Warning: the weights of %s take %.1f GB, and %s has %.1f GB free, so this is likely to fail. %s",
        source,
        needed / 1e9,
        device,
        free / 1e9,
        " ".join(cures) or "Free some memory, or choose a smaller model.",
    )
