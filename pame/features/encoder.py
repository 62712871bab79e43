"""What every encoder of pictures or sound offers, and the record of how features were made."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d


@dataclass(frozen=True)
class Recipe:
    """Features from equal recipes are interchangeable. `encoder` only says where the weights were found."""

    backend: str
    encoder: str
    digest: str  # of the weights and the preprocessing
    frames: int  # a sound is one
    grid: int  # for a sound, the number of its segments

    @property
    def key(self) -> str:
        return f"{self.backend}-{self.digest}-frames{self.frames}-grid{self.grid}"

    def tokens(self, features: Tensor) -> Tensor:
        """[frames, tokens, width] -> [visual tokens, width]."""
        # An image repeats, so that it stacks with clips. Attention over copies is the same.
        return features.expand(self.frames, -1, -1).flatten(0, 1).float()


class Unreadable(Exception):
    """The file gives no picture, or no sound. The message says why."""


class Encoder(ABC):
    digest: str

    @abstractmethod
    def prepare(self, frame: Any) -> np.ndarray:
        """What `encode` takes. Runs in the workers."""

    @abstractmethod
    def encode(self, prepared: list[np.ndarray], grid: int) -> Tensor:
        """[frames, vectors, width], in fp16 on the CPU."""

    def close(self) -> None:  # noqa: B027
        """Free what `encode` holds. It may be called again afterwards."""


def weights_digest(weights: Iterable[Tensor], preprocessing: object) -> str:
    """A sum of bit patterns is exact, and survives the library's renaming and fusing of weights."""
    total = sum(int(weight.detach().view(torch.int32).sum()) for weight in weights)
    return hashlib.sha256(json.dumps([total, preprocessing], sort_keys=True).encode()).hexdigest()[:16]


class VisionEncoder(Encoder):
    @abstractmethod
    def states(self, prepared: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Each frame's summary [frames, width] and patches [frames, rows, columns, width]."""

    def encode(self, prepared: list[np.ndarray], grid: int) -> Tensor:
        """[frames, 1 + grid * grid, width]: the summary, and the mean patch of each cell of a grid."""
        summary, patches = self.states(prepared)
        cells = adaptive_avg_pool2d(patches.permute(0, 3, 1, 2), grid).flatten(2).transpose(1, 2)
        return torch.cat([summary[:, None], cells], dim=1).to("cpu", torch.float16)
