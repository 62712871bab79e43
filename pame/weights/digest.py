"""Telling whether a base is the one that adapters were trained on."""

import hashlib
import zlib
from collections.abc import Iterable

import torch
from torch import Tensor


def weights_digest(weights: Iterable[Tensor]) -> Tensor:
    """Of the values alone, so it outlasts the library's renaming of weights, and a copy in another dtype."""
    sums = sorted(zlib.crc32(weight.detach().float().contiguous().numpy().data) for weight in weights)
    return torch.tensor(list(hashlib.sha256(repr(sums).encode()).digest()[:16]))
