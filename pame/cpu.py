"""What makes a CPU faster. Each trick gives way to torch's usual operation where it does not apply."""

import ctypes
import mmap
import platform
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from pame.gpu import fused_attention

DROPOUT_LEVELS = 2**16
MOST_PACKED_BYTES = 2e9  # as the usual layout stays beside the packed one


def has_fast_bf16() -> bool:
    cpu = torch.cpu.get_capabilities()
    # Intel's AVX-512 multiplies bf16 at half the rate of fp32. Only its AMX is faster.
    fast_vectors = cpu.get("avx512_bf16") and "intel" not in str(cpu.get("cpu_name")).lower()
    return bool(fast_vectors or cpu.get("amx_bf16"))


def keep_freed_memory(device: torch.device) -> None:
    """glibc hands each large tensor back to the kernel, which has to clear its pages for the next pass."""
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(most_mappings, 0)


def return_freed_memory() -> None:
    """What `keep_freed_memory` has kept would count as used."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def release_pages(weight: Tensor) -> None:
    """A weight that is mapped from a file leaves memory, and is read again if it is needed."""
    if platform.libc_ver()[0] == "glibc":
        page_out = 21  # from mman.h
        offset = weight.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(weight.data_ptr() - offset), ctypes.c_size_t(offset + weight.nbytes)
        ctypes.CDLL(None).madvise(start, length, page_out)


def project(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear`. For inference in fp32 it asks for oneDNN, which on AMD is much faster than MKL."""
    in_fp32 = states.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    inference = not torch.is_grad_enabled() and not torch.compiler.is_compiling()
    if states.is_cpu and in_fp32 and inference and len(states) and _has_onednn():
        return _onednn_linear(states, weight, bias)
    return linear(states, weight, bias)


def _onednn_linear(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


@cache
def _has_onednn() -> bool:
    """The operators are private, so a later torch may drop or change them."""
    try:
        weights = (torch.ones(3, 2), _packed(torch.ones(3, 2)))
        return all(_onednn_linear(torch.ones(1, 2), w, torch.ones(3)).tolist() == [[3] * 3] for w in weights)
    except (AttributeError, RuntimeError, TypeError):
        return False


class Linear(nn.Linear):
    packed: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        if self.packed is None or input.dtype != self.packed.dtype or input.requires_grad or not len(input):
            return project(input, self.weight, self.bias)
        return _onednn_linear(input, self.packed, self.bias)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"packed": None}  # which cannot be copied


def pack_weights(model: nn.Module, dtype: torch.dtype) -> None:
    """For inference in `dtype`. oneDNN would lay a weight out anew in each call, which few rows feel."""
    layers = [m for m in model.modules() if isinstance(m, Linear) and m.weight.is_cpu]
    layers = [layer for layer in layers if layer.weight.dtype == dtype]
    fits = sum(layer.weight.nbytes for layer in layers) <= MOST_PACKED_BYTES
    if fits and _has_onednn() and (dtype == torch.float32 or has_fast_bf16()):
        for layer in layers:
            layer.packed = _packed(layer.weight.detach())


def _packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, 64)


class Dropout(nn.Dropout):
    """Draws 16 random bits for a value. torch's own spends a tenth of a step on more."""

    def forward(self, input: Tensor) -> Tensor:
        levels, dropped = DROPOUT_LEVELS, round(self.p * DROPOUT_LEVELS)
        if not (self.training and input.is_cpu and 0 < dropped < levels) or torch.compiler.is_compiling():
            return super().forward(input)
        bits = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = bits.view(torch.int16)[: input.numel()].view(input.shape) >= dropped - levels // 2
        return input * kept * (levels / (levels - dropped))


def speed_up(model: nn.Module) -> None:
    """Give another library's model these two layers, with its own weights."""
    faster = {nn.Linear: Linear, nn.Dropout: Dropout}
    for module in model.modules():
        module.__class__ = faster.get(type(module), type(module))


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | None = None) -> Tensor:
    """[heads, tokens, features] each, and a mask that is boolean or is added to the scores.

    In bf16, plain products train faster than the fused kernel.
    """
    if not (queries.is_cpu and queries.dtype == torch.bfloat16 and queries.requires_grad):
        return fused_attention(queries[None], keys[None], values[None], mask, scale)[0]
    keys = keys - keys.detach().mean(1, keepdim=True)  # changes no weight, and keeps scores in bf16's reach
    if mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=queries.dtype).masked_fill_(~mask, -torch.inf)
    return ((queries * (scale or queries.shape[2] ** -0.5)) @ keys.mT).add_(mask).softmax(2) @ values
