"""What the device is good at, and how long it will take."""

import resource
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from pame.cpu import has_fast_bf16
from pame.encoding.tree import Tree
from pame.gpu import default_device
from pame.model.backbones.base import is_large
from pame.model.network import Network
from pame.weights.four_bits import weights_in

MATMUL_SHARE = 0.45  # of a bare matrix product's rate, which a whole training step reaches on a CPU
LARGE_MATMUL_SHARE = 0.75  # with a large base, whose matrices outweigh all else


def training_precision(accelerator: str) -> str:
    """bf16 only where the hardware has it: emulated, it is many times slower than fp32."""
    if accelerator != "cpu" and default_device().type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif accelerator != "cpu" and torch.backends.mps.is_available():
        native = False
    else:
        native = has_fast_bf16()
    return "bf16-mixed" if native else "32-true"


def cpu_seconds_an_epoch(network: Network, trees: Sequence[Tree], precision: str) -> float:
    """An estimate, from the epoch's multiplications and a brief timing of this CPU."""
    tokens = sum(len(tree.rows) for tree in trees)
    predicted = sum(tree.targets for tree in trees)
    encoder = dict(network.emotion_encoder.text.named_parameters()) if network.emotion_encoder else {}
    others = set(network.parameters()) - set(encoder.values()) if predicted or not encoder else ()
    # A frozen matrix needs no gradient of its own, and passes none on below the lowest adapter.
    frozen_passes = 1 + network.settings.lora_depth
    products = sum(
        (predicted if network.generator.shape.vocab_size in p.shape else tokens)
        * weights_in(p)
        * (3 if p.requires_grad else frozen_passes)
        for p in others
        if p.ndim == 2
    )
    products += sum(len(tree.turn_rows) for tree in trees if tree.turn_rows is not None) * sum(
        p.numel() * (1 + 2 * p.requires_grad) for name, p in encoder.items() if "embeddings" not in name
    )
    share = LARGE_MATMUL_SHARE if is_large(network.generator.origin) and predicted else MATMUL_SHARE
    return products / (share * cpu_products_a_second(precision))


def cpu_products_a_second(precision: str) -> float:
    """Multiplications in a bare matrix product, by a brief timing."""
    dtype = torch.bfloat16 if precision.startswith("bf16") else torch.float32
    left, right = torch.ones(512, 768, dtype=dtype), torch.ones(768, 3072, dtype=dtype)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        torch.mm(left, right)
        times.append(time.perf_counter() - start)
    return len(left) * right.numel() / min(times)


def peak_memory_gb(device: torch.device) -> float:
    """The most so far: in tensors on a GPU, and otherwise resident in this process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


@contextmanager
def allowing_tf32(allowed: bool) -> Iterator[None]:
    """For the fp32 products on a GPU. Scoring, which may follow in the same process, stays exact."""
    matmul = torch.backends.cuda.matmul
    before, matmul.allow_tf32 = matmul.allow_tf32, allowed
    try:
        yield
    finally:
        matmul.allow_tf32 = before
