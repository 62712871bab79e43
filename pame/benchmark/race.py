"""Running a race's contenders in turn, and summing up their laps."""

import multiprocessing
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from tqdm import tqdm

from pame.benchmark.lap import Contender, Lap, Race
from pame.benchmark.plain import AUTOCAST, one_device
from pame.benchmark.products import products_a_second
from pame.distributed.trainer import quiet_lightning
from pame.errors import UserError, curing_out_of_memory
from pame.training.hardware import allowing_tf32, peak_memory_gb

SMALLER = "Lower model.blocks, choose a smaller model.base, or a free device with CUDA_VISIBLE_DEVICES."


@dataclass(frozen=True)
class Entry:
    lap: Lap
    peak_memory_gb: float
    machine_rate: float  # products a second, in the lap's precision; 0 where it counts none


def hold(race: Race, work: Any, rounds: int, threads: int) -> dict[str, dict[str, Any]]:
    """Each round runs every contender, and every other round does so backwards."""
    obstacles = {name: one.obstacle and one.obstacle(work) for name, one in race.contenders.items()}
    order = [name for name, obstacle in obstacles.items() if not obstacle]
    turns = [name for number in range(rounds) for name in (order[::-1] if number % 2 else order)]
    entries: dict[str, list[Entry]] = {name: [] for name in order}
    for name in tqdm(turns, race.title, unit="lap", disable=None):
        entries[name].append(apart(threads, _enter, race.contenders[name], work, race.task))
    peak = max(entry.machine_rate for own in entries.values() for entry in own)
    results: dict[str, dict[str, Any]] = {
        race.section: {name: _summary(own, peak) for name, own in entries.items()},
        "skipped": {race.key(name): obstacle for name, obstacle in obstacles.items() if obstacle},
        "matmul_gflops": {race.section: 2 * peak / 1e9} if peak else {},
        **{part: {} for part in ("speedup", "speedup_range", "agreement")},
    }
    ours = _rates(entries["pame"])
    for name in order[1:]:
        theirs, key = _rates(entries[name]), race.key(name)
        by_round = [our / their for our, their in zip(ours, theirs, strict=True)]
        results["speedup"][key] = statistics.median(ours) / statistics.median(theirs)
        results["speedup_range"][key] = [min(by_round), max(by_round)]
        results["agreement"][key] = agreement(entries["pame"][0].lap, entries[name][0].lap)
    return results


def agreement(ours: Lap, theirs: Lap) -> dict[str, float]:
    """What shows that a peer did the same job."""
    if theirs.losses:
        [(reads, loss)] = theirs.losses.items()
        return {"loss": loss, "pame_loss": ours.losses[reads]}
    same = sum(our == their for our, their in zip(ours.greedy, theirs.greedy, strict=True))
    return {"same_replies": same, "replies": len(ours.greedy)}


def apart(threads: int, job: Callable[..., Any], *arguments: Any) -> Any:
    """A process of its own gives each lap its own peak memory, and an allocator in the same state."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "pame.benchmark.bench"])
    try:
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(_quietly, threads, job, *arguments).result()
    except BrokenProcessPool:
        raise UserError(f"A lap's process was killed, perhaps for want of memory. {SMALLER}") from None


def _quietly(threads: int, job: Callable[..., Any], *arguments: Any) -> Any:
    torch.set_num_threads(threads)
    transformers.utils.logging.set_verbosity_error()
    transformers.utils.logging.disable_progress_bar()
    with quiet_lightning(), curing_out_of_memory(SMALLER):
        return job(*arguments)


def _enter(contender: Contender, work: Any, task: str) -> Entry:
    trainer = one_device(work.config)
    device = trainer.strategy.root_device
    torch.manual_seed(work.config.seed)
    lap = contender.run(work)
    memory = lap.server_memory_gb or peak_memory_gb(device)
    dtype = AUTOCAST.get(trainer.precision, torch.float32) if task == "train" else torch.float32
    with allowing_tf32(task == "train" and work.config.hardware.tf32):
        return Entry(lap, memory, products_a_second(device, dtype) if lap.products else 0)


def _rates(entries: Sequence[Entry]) -> list[float]:
    return [entry.lap.replies / entry.lap.seconds for entry in entries]


def _summary(entries: Sequence[Entry], machine_rate: float) -> dict[str, Any]:
    rates, lap = _rates(entries), entries[0].lap
    summary = {
        "replies_per_second": statistics.median(rates),
        "range": [min(rates), max(rates)],
        "seconds": [entry.lap.seconds for entry in entries],
        "replies": lap.replies,
        "peak_memory_gb": max(entry.peak_memory_gb for entry in entries),
    }
    if lap.build:
        summary["build"] = lap.build
    if lap.tokens:
        summary |= {"tokens": lap.tokens, "padding_share": lap.padding / lap.tokens}
    if lap.products:
        summary["matmul_share"] = lap.products / lap.replies * statistics.median(rates) / machine_rate
    if waits := [wait for entry in entries for wait in entry.lap.first_tokens]:
        summary["first_token_seconds"] = statistics.median(waits)
    return summary
