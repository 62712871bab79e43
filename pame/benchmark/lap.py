"""What a race is made of."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from pame.errors import UserError


class Unavailable(UserError):
    """A race cannot be held here, though others may."""


@dataclass(frozen=True)
class Lap:
    seconds: float
    replies: int
    tokens: int = 0  # read by the blocks, padding included
    padding: int = 0
    products: int = 0  # multiplications by weights, where they are counted
    losses: Mapping[str, float] = field(default_factory=dict)  # before training, by what the model read
    greedy: Sequence[str] = ()
    first_tokens: Sequence[float] = ()  # the seconds until each streamed reply began
    server_memory_gb: float | None = None  # where another process did the work
    build: str | None = None  # the peer's version


@dataclass(frozen=True)
class Contender:
    title: str
    run: Callable[[Any], Lap]  # on the race's workload
    obstacle: Callable[[Any], str | None] | None = None  # why it cannot run


@dataclass(frozen=True)
class Race:
    section: str  # its key in the results
    task: str  # opens the keys of its ratios
    title: str
    contenders: Mapping[str, Contender]  # `pame` is the first

    def key(self, peer: str) -> str:
        return f"{self.task}_vs_{peer}"


def clock(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()
