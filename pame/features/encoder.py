"""What every vision encoder offers, and the record of how features were made."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d


@dataclass(frozen=True)
class Recipe:
    """Features from equal recipes are interchangeable. `encoder` only says where the weights were found."""

    backend: str
    encoder: str
    digest: str  # of the weights and the preprocessing
    frames: int
    grid: int

    @property
    def key(self) -> str:
        return f"{self.backend}-{self.digest}-frames{self.frames}-grid{self.grid}"

    def tokens(self, features: Tensor) -> Tensor:
        """[frames, tokens, width] -> [visual tokens, width]."""
        # An image repeats, so that it stacks with clips. Attention over copies is the same.
        return features.expand(self.frames, -1, -1).flatten(0, 1).float()


class Encoder(ABC):
    digest: str

    @abstractmethod
    def prepare(self, frame: Image.Image) -> np.ndarray:
        """What `states` takes. Runs in the workers."""

    @abstractmethod
    def states(self, prepared: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Each frame's summary [frames, width] and patches [frames, rows, columns, width]."""

    def close(self) -> None:  # noqa: B027
        """Free what `states` holds. It may be called again afterwards."""

    def encode(self, prepared: list[np.ndarray], grid: int) -> Tensor:
        """[frames, 1 + grid * grid, width]: the summary, and the mean patch of each cell of a grid."""
        summary, patches = self.states(prepared)
        cells = adaptive_avg_pool2d(patches.permute(0, 3, 1, 2), grid).flatten(2).transpose(1, 2)
        return torch.cat([summary[:, None], cells], dim=1).to("cpu", torch.float16)
