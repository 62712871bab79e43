"""What is recorded of each step and validation, by the leader, in `metrics.csv`, W&B and any logger."""

import time
from dataclasses import asdict
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from pame.config import flatten
from pame.data_modules.loaders import Step
from pame.distributed import ranks
from pame.runs.metrics_csv import MetricsCsv
from pame.training.hardware import peak_memory_gb
from pame.training.stepping import SteppingModule
from pame.training.tracker import Tracker


class Recorder(Callback):
    def __init__(self, metrics: MetricsCsv, tracker: Tracker) -> None:
        self.metrics, self.tracker = metrics, tracker
        self.step_began, self.epoch = 0.0, 1

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        """After the checkpoint has been restored."""
        with ranks.together():
            if ranks.is_leader():
                self.tracker.start(self.metrics.start_after(trainer.global_step), trainer.global_step)
                for logger in trainer.loggers:
                    logger.log_hyperparams(flatten(asdict(self.tracker.config)))

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self.step_began, self.epoch = time.perf_counter(), trainer.current_epoch + 1

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, figures: Any, step: Step, *_: Any
    ) -> None:
        every = trainer.log_every_n_steps  # type: ignore[attr-defined]
        if not (every and (trainer.global_step % every == 0 or trainer.should_stop)):
            return
        if module.device.type == "cuda":
            torch.cuda.synchronize()
        speed = step.tokens / (time.perf_counter() - self.step_began)
        extras = {"tokens_per_second": speed, "peak_memory_gb": peak_memory_gb(module.device)}
        self._record(trainer, {name: float(value) for name, value in figures.items()}, extras)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        module = cast(SteppingModule, module)
        if trainer.sanity_checking:
            module.take_logged()
        else:
            self._record(trainer, module.figures, module.validation_extras(with_samples=self.tracker.is_on))

    def on_train_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        """What was logged at an epoch's end. A module's hook for that comes after the callbacks'."""
        self._record(trainer, {}, {})

    on_train_epoch_start = on_train_end

    def _record(self, trainer: Trainer, figures: dict[str, float], extras: dict[str, Any]) -> None:
        figures = cast(SteppingModule, trainer.lightning_module).take_logged() | figures
        if not (figures and ranks.is_leader()):
            return
        row = figures | {"step": trainer.global_step, "epoch": self.epoch}
        self.metrics.append(row)
        self.tracker.log(row, extras)
        for logger in trainer.loggers:
            logger.log_metrics({name: row[name] for name in row if name != "step"}, trainer.global_step)
