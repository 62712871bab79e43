"""`trainer.*` settings -> a Lightning Trainer."""

import inspect
import logging
import signal
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import SIGTERMException

from pame.errors import UserError, suggest
from pame.training.checkpoints import AtomicCheckpointIO
from pame.training.progress import Progress

_DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0, "log_every_n_steps": 1, "enable_model_summary": False}
_WHOLE_NUMBERS = {"max_epochs", "min_epochs", "max_steps", "log_every_n_steps", "num_sanity_val_steps"}
# PAME sets these itself, or would be left with no model to save.
_RESERVED = {"callbacks", "logger", "plugins", "enable_checkpointing", "barebones", "fast_dev_run"}
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")

log = logging.getLogger(__name__)


class _FailOnSigterm(Callback):
    """Lightning would exit with 0, and a script would go on to the next stage."""

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, SIGTERMException):
            log.warning("Stopped by SIGTERM before the end.")
            exception.code = 128 + signal.SIGTERM


def make_trainer(
    settings: Mapping[str, Any], callbacks: Sequence[Callback] = (), logger: Logger | None = None
) -> Trainer:
    known = inspect.signature(Trainer.__init__).parameters.keys() - _RESERVED - {"self"}
    for key in settings.keys() - known:
        if key in _RESERVED:
            raise UserError(f"trainer.{key} is not a setting here. For a short run, use trainer.max_steps.")
        raise UserError(
            f"Unknown key 'trainer.{key}'. {suggest(f'trainer.{key}', (f'trainer.{k}' for k in known))}"
        )
    for key in settings.keys() & _WHOLE_NUMBERS:  # Lightning would fail on these only once it is running
        if type(settings[key]) is not int and (settings[key] is not None or key.endswith("_steps")):
            raise UserError(f"trainer.{key}={settings[key]} is not a whole number.")
    _quieten_lightning()
    arguments: dict[str, Any] = _DEFAULTS | dict(settings)
    progress = [Progress()] if arguments.get("enable_progress_bar", True) else []
    try:
        trainer = Trainer(
            **arguments,
            callbacks=[*progress, _FailOnSigterm(), *callbacks],
            logger=logger or False,
            # One process, even inside a SLURM allocation of several tasks.
            plugins=[AtomicCheckpointIO(), LightningEnvironment()],
            enable_checkpointing=False,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        given = " ".join(f"trainer.{key}={value}" for key, value in settings.items())
        raise UserError(f"Lightning refuses a setting among {given}: {error}") from None
    # Lightning would average the means of the parts, which is not the mean over tokens.
    if trainer.num_devices * trainer.num_nodes > 1 or trainer.accumulate_grad_batches != 1:
        raise UserError(
            "This version runs one process and takes a step for each batch. Leave trainer.devices, "
            "trainer.num_nodes and trainer.accumulate_grad_batches at 1, and set data.batch_size."
        )
    if trainer.precision not in _PRECISIONS:
        raise UserError(f"trainer.precision is {trainer.precision}. Choose from: {', '.join(_PRECISIONS)}.")
    return trainer


def check_validation_interval(trainer: Trainer, batches: int) -> None:
    """Lightning counts an integer in steps, and a float in epochs."""
    interval = trainer.val_check_interval
    if type(interval) is not int:
        return
    if interval == 1:
        log.warning("trainer.val_check_interval=1 validates after every step. 1.0 means once an epoch.")
    limit = trainer.limit_train_batches
    batches = min(batches, limit) if isinstance(limit, int) else int(batches * limit)
    if interval > batches and trainer.check_val_every_n_epoch is not None:
        raise UserError(
            f"trainer.val_check_interval is {interval}, and an epoch has {batches} steps. "
            "Lower it, or add trainer.check_val_every_n_epoch=null to count across epochs."
        )


def _quieten_lightning() -> None:
    """Its tips are about loader workers, which trees do not need, and about paid services."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
    warnings.filterwarnings("ignore", message="predict returned None")  # the module gathers its replies
