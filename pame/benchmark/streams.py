"""Timing streamed replies, one after another."""

import time
from collections.abc import Callable

from pame.benchmark.chat_workload import ChatWorkload, Sample
from pame.benchmark.lap import Lap


def time_streams(work: ChatWorkload, stream: Callable[[Sample], tuple[str, float]]) -> Lap:
    """`stream` returns a dialogue's last reply, and the seconds until its first token."""
    stream(work.warm_up)
    start = time.perf_counter()
    texts, waits = zip(*map(stream, work.streamed), strict=True)
    return Lap(time.perf_counter() - start, len(texts), greedy=texts, first_tokens=waits)
