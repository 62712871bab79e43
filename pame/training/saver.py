"""When a run is saved: the best model after a validation, and `last.ckpt` between two steps."""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer
from safetensors import SafetensorError

from pame.distributed import ranks
from pame.distributed.interruption import Interruption, Stopped
from pame.errors import UserError, first_line
from pame.runs.metrics_csv import VALID_LOSS
from pame.runs.run import Run
from pame.training.checkpoints import restore_checkpoint, write_checkpoint
from pame.training.stepping import SteppingModule

_KEPT = ("best_loss", "best_step", "stopped")

log = logging.getLogger(__name__)


class Saver(Callback):
    def __init__(self, run: Run, every_steps: int | None) -> None:
        self.run, self.every_steps = run, every_steps
        self.interruption = Interruption()
        self.best_loss, self.best_step = math.inf, 0
        self.stopped = False
        self.saved_step = 0
        self.started = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _KEPT} | {"seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best_loss, self.best_step, self.stopped = (state[name] for name in _KEPT)
        self.started -= state["seconds"]

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not ranks.gather(self.run.checkpoint.exists())[0]:
            return
        trainer.fit_loop.setup_data()  # it waits for all ranks, so it must not follow what may fail on one
        with ranks.together():
            if not self.run.checkpoint.exists():
                raise UserError(f"There is no {self.run.checkpoint}. All nodes must share the run's folder.")
            restore_checkpoint(self.run.checkpoint, trainer)
        self.saved_step = trainer.global_step
        trainer.should_stop = self.stopped
        log.info("Continuing from step %d, in %s.", self.saved_step, self.run.checkpoint)

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        """The step before is done by now, with its validation."""
        step, number = trainer.global_step, self.interruption.agreed()
        is_due = self.every_steps and step % self.every_steps == 0
        # With a new best model too, so that `model/` is not from a step that the run will take again.
        if step > self.saved_step and (number or is_due or step == self.best_step):
            self._save_checkpoint(trainer)
        if number:
            raise Stopped(number)

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, Stopped):  # said here, when the progress bar has closed
            name, step = exception.signal.name, trainer.global_step
            log.warning("Stopped by %s after step %d. The same command continues from there.", name, step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        # Lightning validates a run that was asked to stop, but not one that ran out of steps mid-epoch.
        if trainer.global_step >= trainer.estimated_stepping_batches:
            trainer.should_stop = True

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        loss = cast(SteppingModule, module).figures[VALID_LOSS]
        if loss < self.best_loss and not trainer.sanity_checking:
            self.best_loss = loss
            self._save_model(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.best_loss == math.inf:  # with no validation so far, the latest is the best known
            self._save_model(trainer)
        self._save_checkpoint(trainer)

    def _save_model(self, trainer: Trainer) -> None:
        self.best_step = trainer.global_step
        self._save(trainer, self.run.model, cast(SteppingModule, trainer.lightning_module).save_model)

    def _save_checkpoint(self, trainer: Trainer) -> None:
        self.stopped = trainer.should_stop
        self._save(trainer, self.run.checkpoint, lambda path: write_checkpoint(path, trainer))
        self.saved_step = trainer.global_step

    def _save(self, trainer: Trainer, path: Path, write: Callable[[Path], None]) -> None:
        cast(SteppingModule, trainer.lightning_module).require_finite_weights()
        with ranks.together():
            try:
                if ranks.is_leader():
                    write(path)
            except (OSError, RuntimeError, SafetensorError) as error:
                # torch hides the system's error behind one of its own.
                cause = error.__context__ if isinstance(error.__context__, OSError) else error
                raise UserError(
                    f"Cannot write {path} after step {trainer.global_step}: {first_line(cause)}. What was "
                    "saved before is whole. Make room or mend the folder, and the same command continues "
                    f"from step {self.saved_step}."
                ) from None
