"""The course of any training: take the run's folder, connect the ranks, fit, save and record."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import Logger

from pame.config import Config
from pame.distributed import ranks
from pame.distributed.interruption import Stopped
from pame.distributed.launch import SAME_FILES, all_ranks, is_only_process
from pame.distributed.launchers import APART
from pame.distributed.trainer import make_trainer, quiet_lightning
from pame.errors import SMALLER_MODEL, SharedError, UserError, curing_out_of_memory
from pame.evaluation.card import write_card
from pame.features.stream import Senses
from pame.runs.metrics_csv import VALID_LOSS, MetricsCsv
from pame.runs.run import Run, deciding_settings
from pame.training.hardware import allowing_tf32, peak_memory_gb, training_precision
from pame.training.recorder import Recorder
from pame.training.saver import Saver
from pame.training.stepping import SteppingModule
from pame.training.tracker import Tracker

log = logging.getLogger(__name__)


class CardWriter(Callback):
    """Comes after the callbacks that save the model and record its figures."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_global_zero:
            write_card(self.run)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_validation_end(trainer, module)  # a run that does not validate saves now


@dataclass
class Prepared:
    module: SteppingModule
    data: LightningDataModule
    digest: str  # of the data
    facts: dict[str, Any]  # for the run's record
    senses: Senses | None = None
    on_begin: Callable[[], None] = lambda: None  # for the leader, once it holds the folder
    phrasing: str | None = None  # of the controls, which a continued run keeps


@dataclass
class Job:
    """It is sent to the other ranks, each of which prepares for itself."""

    stage: str
    config: Config
    run: Run
    prepare: Callable[[Config, Run, Trainer], Prepared]
    columns: Sequence[str]  # of metrics.csv
    callbacks: Sequence[Callback] = ()
    loggers: Sequence[Logger] = ()
    module_name: str | None = None  # of the user's subclass


@quiet_lightning()
def fit(job: Job) -> Run:
    """Train, or continue an unfinished run. Nothing is written until the settings and data have passed."""
    config, run = job.config, job.run
    saver = Saver(run, config.checkpoint.every_steps)
    recorder = Recorder(MetricsCsv(run.metrics, job.columns), Tracker(run, job.stage, config))
    trainer = _trainer(job, [saver, *job.callbacks, recorder, CardWriter(run)])
    if is_only_process(trainer):  # before it takes memory on a live run's GPUs
        run.check_available(config)
    with all_ranks(trainer, partial(fit, job)), ExitStack() as held:
        ranks.require_same({"run.dir": config.run.dir} | deciding_settings(config), APART)
        ranks.require_same({"precision": trainer.precision}, "Set trainer.precision to one that all have.")
        with ranks.together():
            if is_locked := ranks.is_leader() and run.record.exists():
                held.enter_context(run.locked())
            if ranks.is_leader():
                run.check_free_for(config)
        with ranks.together():
            prepared = job.prepare(config, run, trainer)
        ranks.require_same({"the data": (digest := prepared.digest)}, SAME_FILES)
        held.enter_context(saver.interruption.noting())
        with ranks.together():
            if ranks.is_leader():
                if not is_locked:  # another launch may have got here first
                    held.enter_context(run.locked())
                    run.check_free_for(config)
                continuing = run.continues(config, prepared.senses, digest, job.module_name)
                facts = {"data": digest, "module": job.module_name, "phrasing": prepared.phrasing}
                run.begin(config, continuing, trainer.precision, **facts)
                prepared.on_begin()
        try:
            _fit(trainer, prepared)
        except BaseException as error:
            recorder.tracker.finish(None, mid_step=not isinstance(error, Stopped))
            raise
        recorder.tracker.finish(summary := _summary(trainer, saver) | prepared.facts)
        with ranks.together():
            if ranks.is_leader():
                run.finish(summary)
        log.info("Kept step %d of %d in %s.", saver.best_step, trainer.global_step, run.folder)
    return run


def _trainer(job: Job, callbacks: list[Callback]) -> Trainer:
    config, run = job.config, job.run
    if patience := config.optim.patience:
        callbacks = [EarlyStopping(VALID_LOSS, patience=patience, check_on_train_epoch_end=False), *callbacks]
    defaults = {
        "precision": training_precision(config.trainer.get("accelerator", "auto")),
        "default_root_dir": run.folder,  # under SLURM, Lightning loads any hpc_ckpt file that it finds there
    }
    trainer = make_trainer(
        defaults | config.trainer, callbacks, job.loggers, config.hardware.compress_gradients
    )
    if trainer.max_steps == 0 or trainer.max_epochs == 0 or trainer.limit_train_batches == 0:
        raise UserError("These trainer.* settings leave no step to take. Raise max_steps or max_epochs.")
    if trainer.max_steps == -1 and trainer.max_epochs in (-1, None):
        raise UserError(
            "The learning rate's schedule needs an end. Set trainer.max_epochs or trainer.max_steps."
        )
    return trainer


def _fit(trainer: Trainer, prepared: Prepared) -> None:
    try:
        with allowing_tf32(prepared.module.config.hardware.tf32), curing_out_of_memory(SMALLER_MODEL):
            trainer.fit(prepared.module, datamodule=prepared.data)
    except MisconfigurationException as error:
        raise SharedError(f"Lightning refuses a trainer.* setting: {error}") from None


def _summary(trainer: Trainer, saver: Saver) -> dict[str, Any]:
    return {
        "steps": trainer.global_step,
        "best_step": saver.best_step,
        "valid_loss": saver.best_loss if math.isfinite(saver.best_loss) else None,
        "precision": trainer.precision,
        "ranks": ranks.world_size(),
        "seconds": round(saver.seconds),
        "peak_memory_gb": round(max(ranks.gather(peak_memory_gb(trainer.strategy.root_device))), 2),
    }
