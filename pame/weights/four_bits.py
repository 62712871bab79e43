"""A frozen model's linear layers in NF4, by bitsandbytes.

Quantising takes a CPU most of a minute for three billion weights, so the result is kept in the cache.
"""

import hashlib
import logging
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from pame.cpu import release_pages
from pame.errors import UserError
from pame.io.cache import cache_folder, sole_writer
from pame.io.hub import model_identity
from pame.weights.digest import weights_digest
from pame.weights.files import save_weights

BLOCK = 64  # weights that share a scale
BYTES_A_WEIGHT = 0.5 + 4 / BLOCK
PART_WEIGHTS_CPU = 2**20
FORMAT = 1  # of the cached files

log = logging.getLogger(__name__)


@cache
def bitsandbytes() -> ModuleType:
    """On some CPUs, a plain import downloads and runs a kernel from the Hub, which PAME does not use."""
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import bitsandbytes
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels
    return bitsandbytes


class FourBitLinear(nn.Linear):
    """The library's own layer, once it has answered on some CPUs, has a layout that passes no gradient."""

    def __init__(self, codes: Tensor, scales: Tensor, bias: nn.Parameter | None) -> None:
        """`codes` is [outputs, inputs / 2], with two weights in a byte."""
        super().__init__(2 * codes.shape[1], len(codes), bias=False, device="meta")
        self.weight = nn.Parameter(codes, requires_grad=False)
        # Held as integers, so that casting the model leaves them in fp32.
        self.scales = nn.Parameter(scales.view(torch.int32), requires_grad=False)
        self.register_parameter("bias", bias)

    def forward(self, input: Tensor) -> Tensor:
        device = input.device.type
        states = input.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else input
        # A CPU expands the weights before it multiplies. Parts stay in its cache, but slow a backward pass.
        in_parts = states.is_cpu and not states.requires_grad
        rows = max(1, PART_WEIGHTS_CPU // self.in_features) if in_parts else self.out_features
        scales = self.scales.view(torch.float32).view(self.out_features, -1)
        parts = zip(self.weight.split(rows), scales.split(rows), strict=True)
        output = torch.cat([_multiply(states, *part) for part in parts], dim=-1)
        return output if self.bias is None else output + self.bias.to(output.dtype)


def _multiply(states: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    library, shape = bitsandbytes(), torch.Size([len(codes), 2 * codes.shape[1]])
    state = library.functional.QuantState(
        absmax=scales.flatten(), shape=shape, blocksize=BLOCK, quant_type="nf4", dtype=states.dtype
    )
    return library.matmul_4bit(states, codes, state)


def weights_in(parameter: Tensor) -> int:
    """How many of the model's weights a parameter stands for: two for each code, and none for a scale."""
    return parameter.numel() * {torch.uint8: 2, torch.int32: 0}.get(parameter.dtype, 1)


def quantisable(model: Any) -> dict[str, Tensor]:
    """The matrices [outputs, inputs] of the plain linear layers but the head, by the layers' names."""
    matrices = {}
    for name, layer in model.named_modules():
        if type(layer) in (nn.Linear, Conv1D) and layer is not model.get_output_embeddings():
            matrix = layer.weight.T if type(layer) is Conv1D else layer.weight
            if matrix.shape[1] % BLOCK == 0:
                matrices[name] = matrix.detach()
    return matrices


def quantise(model: Any) -> Tensor:
    """Replace the layers of a model fresh from `from_pretrained`. Returns the digest of its full weights."""
    source, names = model.name_or_path, list(quantisable(model))
    if not names:
        raise UserError(f"Four bits need layers of a multiple of {BLOCK} inputs, and '{source}' has none.")
    if any(parameter.ndim == 3 for parameter in model.parameters()):
        log.warning("Warning: the experts of %s are not linear layers, and stay in full precision.", source)
    key = hashlib.sha256(model_identity(source).encode()).hexdigest()[:16]
    file = cache_folder("four-bits") / f"{Path(source).name}-{key}-{FORMAT}.safetensors"
    if not file.exists():
        with sole_writer(file.parent):
            if not file.exists():  # another rank may have been first
                log.info("Putting %s into four bits, once. It is kept in %s.", source, file.parent)
                _write_quantised(model, file)
    try:
        stored = load_file(file)
    except SafetensorError:
        raise UserError(f"{file} is damaged. Delete it, and it is made again.") from None
    for name in names:
        bias = model.get_submodule(name).bias
        model.set_submodule(name, FourBitLinear(stored[f"{name}.codes"], stored[f"{name}.scales"], bias))
    return stored["digest"].clone()


def _write_quantised(model: Any, file: Path) -> None:
    tensors = {"digest": weights_digest(_one_at_a_time(model))}
    for name, matrix in quantisable(model).items():
        codes, state = bitsandbytes().functional.quantize_4bit(
            matrix.contiguous(), blocksize=BLOCK, quant_type="nf4"
        )
        tensors[f"{name}.codes"] = codes.view(len(matrix), -1)
        tensors[f"{name}.scales"] = state.absmax
        release_pages(matrix)
    save_weights(tensors, file)


def _one_at_a_time(model: nn.Module) -> Iterator[Tensor]:
    """The full weights, without their piling up in memory."""
    for parameter in model.parameters():
        yield parameter
        release_pages(parameter)
