"""Saving during training: the best model after a validation, and `last.ckpt` after each epoch."""

import math
import time
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO

from pame.errors import UserError
from pame.files.atomic import replacing
from pame.files.versioned import check_format
from pame.training.metrics_csv import MetricsCsv
from pame.training.module import VALID_LOSS, TrainingModule
from pame.training.run import Run

FORMAT = 1


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer holds a second copy in memory, and passes through the temp folder."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        with replacing(Path(path)) as partial, partial.open("wb") as file:
            torch.save(checkpoint | {"pame_format": FORMAT}, file)

    def load_checkpoint(self, path: str | Path, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            checkpoint = torch.load(path, "cpu", weights_only=True)
            check_format(Path(path), checkpoint["pame_format"], FORMAT)
        except (RuntimeError, OSError, EOFError, UnpicklingError, KeyError):
            raise UserError(f"{path} is damaged. Restore it, or delete it to start again.") from None
        return checkpoint


class Saver(Callback):
    def __init__(self, run: Run) -> None:
        self.run = run
        self.best_loss, self.best_step = math.inf, 0
        self.stopped = False
        self.started = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        kept = {name: getattr(self, name) for name in ("best_loss", "best_step", "stopped")}
        return kept | {"seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best_loss, self.best_step, self.stopped = (
            state["best_loss"],
            state["best_step"],
            state["stopped"],
        )
        self.started -= state["seconds"]

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop = self.stopped  # Lightning forgets that a restored run had stopped early

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        cast(MetricsCsv, trainer.logger).start_after(trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Lightning validates a run that was asked to stop, but not one that ran out of steps mid-epoch.
        if trainer.global_step >= trainer.estimated_stepping_batches:
            trainer.should_stop = True

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        loss = trainer.callback_metrics[VALID_LOSS].item()
        if loss < self.best_loss and not trainer.sanity_checking:
            self.best_loss, self.best_step = loss, trainer.global_step
            cast(TrainingModule, module).bundle.save(self.run.model)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        cast(TrainingModule, module).require_finite_weights()
        if self.best_loss == math.inf:  # with no validation so far, the latest is the best known
            self.best_step = trainer.global_step
            cast(TrainingModule, module).bundle.save(self.run.model)
        self.stopped = trainer.should_stop
        trainer.save_checkpoint(self.run.checkpoint, weights_only=False)
