"""Timing PAME's training, through the Trainer and the module of `pame finetune`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Callback, Trainer

from pame.benchmark.lap import clock
from pame.benchmark.plain import one_device
from pame.config import Config
from pame.data_modules.loaders import MicroBatching, make_step
from pame.encoding.tree import Tree
from pame.model.bundle import Bundle
from pame.training.hardware import allowing_tf32
from pame.training.module import TrainingModule


def time_steps(bundle: Bundle, config: Config, warm_up: list[Tree], steps: Sequence[list[Tree]]) -> float:
    """`warm_up` is other dialogues, as the same shapes would find their kernels ready."""
    trainer = one_device(config, max_steps=1 + len(steps), limit_val_batches=0, enable_progress_bar=False)
    trainer.callbacks.append(stopwatch := _Stopwatch())  # type: ignore[attr-defined]
    micro_batching = MicroBatching.of(config, trainer.strategy.root_device)
    with allowing_tf32(config.hardware.tf32):
        trainer.fit(TrainingModule(bundle, config), _Steps([warm_up, *steps], micro_batching))
    return stopwatch.ends[-1] - stopwatch.ends[0]


class _Stopwatch(Callback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.ends.append(clock(trainer.strategy.root_device))


@dataclass
class _Steps:
    """With a length, or Lightning would put the first timed batch together ahead of the clock."""

    batches: list[list[Tree]]
    micro_batching: MicroBatching

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterable[Any]:
        return (make_step(trees, self.micro_batching) for trees in self.batches)
