"""Running the contenders in turn, and summing up their laps."""

import multiprocessing
import platform
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from tqdm import tqdm

from pame.benchmark.contenders import CONTENDERS, Lap
from pame.benchmark.plain import AUTOCAST, one_device
from pame.benchmark.products import products_a_second
from pame.benchmark.workload import Workload, tokens_a_reply
from pame.distributed.trainer import quiet_lightning
from pame.errors import UserError, curing_out_of_memory
from pame.training.hardware import allowing_tf32, peak_memory_gb

SMALLER = "Lower model.blocks, or choose a free device with CUDA_VISIBLE_DEVICES."


@dataclass(frozen=True)
class Entry:
    lap: Lap
    peak_memory_gb: float
    machine_rate: float  # products a second, in the lap's precision


def race(work: Workload, rounds: int) -> dict[str, Any]:
    """Each round runs every contender, and every other round does so backwards."""
    order = [(task, name) for task, contenders in CONTENDERS.items() for name in contenders]
    turns = [turn for number in range(rounds) for turn in (order[::-1] if number % 2 else order)]
    entries: dict[str, dict[str, list[Entry]]] = {task: {} for task in CONTENDERS}
    for task, name in tqdm(turns, "Timing", unit="lap", disable=None):
        entries[task].setdefault(name, []).append(_apart(_enter, work, task, name))
    results: dict[str, Any] = {"speedup": {}, "speedup_range": {}}
    for task, contenders in entries.items():
        peak = max(entry.machine_rate for own in contenders.values() for entry in own)
        results[task] = {name: _summary(own, peak) for name, own in contenders.items()}
        results.setdefault("matmul_gflops", {})[task] = 2 * peak / 1e9
        ours = _rates(contenders["pame"])
        for name in list(contenders)[1:]:
            theirs, key = _rates(contenders[name]), f"{task}_vs_{name}"
            by_round = [our / their for our, their in zip(ours, theirs, strict=True)]
            results["speedup"][key] = statistics.median(ours) / statistics.median(theirs)
            results["speedup_range"][key] = [min(by_round), max(by_round)]
    batched = entries["generate"]["batched"][0].lap
    timed = batched.tokens / batched.replies - (work.config.decode.max_steps - 1)
    prompts = {"sample": timed, "split": work.whole_prompts}
    return results | {"setup": _apart(_setup, work) | {"rounds": rounds, "prompt_tokens_per_reply": prompts}}


def _apart(job: Callable[..., Any], *arguments: Any) -> Any:
    """A process of its own gives each lap its own peak memory, and an allocator in the same state."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    try:
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(job, *arguments).result()
    except BrokenProcessPool:
        raise UserError(f"A lap's process was killed, perhaps for want of memory. {SMALLER}") from None


def _enter(work: Workload, task: str, name: str) -> Entry:
    transformers.utils.logging.set_verbosity_error()
    trainer = one_device(work.config)
    device = trainer.strategy.root_device
    torch.manual_seed(work.config.seed)
    with quiet_lightning(), curing_out_of_memory(SMALLER):
        lap = CONTENDERS[task][name](work)
        memory = peak_memory_gb(device)
        dtype = AUTOCAST.get(trainer.precision, torch.float32) if task == "train" else torch.float32
        with allowing_tf32(task == "train" and work.config.hardware.tf32):
            return Entry(lap, memory, products_a_second(device, dtype))


def _rates(entries: Sequence[Entry]) -> list[float]:
    return [entry.lap.replies / entry.lap.seconds for entry in entries]


def _summary(entries: Sequence[Entry], machine_rate: float) -> dict[str, Any]:
    rates, lap = _rates(entries), entries[0].lap
    return {
        "replies_per_second": statistics.median(rates),
        "range": [min(rates), max(rates)],
        "seconds": [entry.lap.seconds for entry in entries],
        "replies": lap.replies,
        "tokens": lap.tokens,
        "padding_share": lap.padding / lap.tokens,
        "peak_memory_gb": max(entry.peak_memory_gb for entry in entries),
        "matmul_share": lap.products / lap.replies * statistics.median(rates) / machine_rate,
    }


def _setup(work: Workload) -> dict[str, Any]:
    trainer = one_device(work.config)
    return {
        "device": _device_name(trainer.strategy.root_device),
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
        "transformers": transformers.__version__,
        "precision": {"train": trainer.precision, "generate": "32-true"},
        "blocks": work.shape.num_layers,
        "width": work.shape.hidden_size,
        "dialogues": len(work.trees),
        "answered_dialogues": len(work.answered),
        "decoding_steps": work.config.decode.max_steps,
        "tokens_per_reply": {
            "sample": tokens_a_reply(work.trees, work.rows, work.config.seed),
            "split": work.whole,
        },
    }


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return (
        str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
        if device.type == "cpu"
        else device.type
    )
