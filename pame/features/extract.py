"""Filling a store: workers decode ahead, while the encoder takes their frames in batches."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from tqdm import tqdm

from pame.dialogue import Media
from pame.features.encoder import Encoder, Unreadable
from pame.features.shards import Shards

SHARD_TURNS = 128
SHARD_SECONDS = 10.0  # about the most work that a kill loses
MOST_WORKERS = 16

Read = Callable[[Media, int], list[Any]]  # so many frames of a file


class Decoded(NamedTuple):
    name: str
    frames: list[np.ndarray]


def extract(
    wanted: Mapping[str, Media],
    read: Read,
    encoder: Encoder,
    store: Shards,
    batch_size: int,
    workers: int | None = None,
) -> dict[str, str]:
    """Shards the features of each of `wanted` under its name. Returns why, for those that gave none."""
    failures: dict[str, str] = {}
    gathered: dict[str, Tensor] = {}
    saved = time.monotonic()
    decoded = _decode(wanted, read, encoder, store.recipe.frames, workers or cores(), batch_size, failures)
    try:
        for batch in _batches(decoded, batch_size):
            features = encoder.encode([frame for turn in batch for frame in turn.frames], store.recipe.grid)
            for turn, part in zip(batch, features.split([len(turn.frames) for turn in batch]), strict=True):
                gathered[turn.name] = part.clone()
            if len(gathered) >= SHARD_TURNS or time.monotonic() - saved > SHARD_SECONDS:
                store.add(gathered)
                gathered, saved = {}, time.monotonic()
    finally:
        if gathered:
            store.add(gathered)
    return failures


def _decode(
    wanted: Mapping[str, Media],
    read: Read,
    encoder: Encoder,
    count: int,
    workers: int,
    batch_size: int,
    failures: dict[str, str],
) -> Iterator[Decoded]:
    def work(media: Media) -> list[np.ndarray]:
        return [encoder.prepare(frame) for frame in read(media, count)]

    waiting = iter(wanted.values())
    ahead: deque[Future[list[np.ndarray]]] = deque()
    interval = 0.5 if sys.stderr.isatty() else 30
    # Threads will do: FFmpeg and Pillow work outside the interpreter's lock.
    with ThreadPoolExecutor(workers) as pool:
        for name in tqdm(wanted, "Features", unit="turn", mininterval=interval, maxinterval=60):
            while len(ahead) < workers + batch_size // count and (media := next(waiting, None)):
                ahead.append(pool.submit(work, media))
            try:
                yield Decoded(name, ahead.popleft().result())
            except Unreadable as error:
                failures[name] = str(error)


def _batches(turns: Iterable[Decoded], size: int) -> Iterator[list[Decoded]]:
    batch: list[Decoded] = []
    for turn in turns:
        batch.append(turn)
        if sum(len(turn.frames) for turn in batch) >= size:
            yield batch
            batch = []
    if batch:
        yield batch


def cores() -> int:
    """Those that this process may use, which on a cluster are not all of the node's."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, MOST_WORKERS)
