"""`trainer.*` settings -> a Lightning Trainer."""

import inspect
import logging
import signal
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy
from torch.distributed import GradBucket
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.nn.parallel import DistributedDataParallel

from pame.distributed.launchers import APART, launcher_layout
from pame.distributed.progress import Progress
from pame.errors import UserError, suggest

_DEFAULTS = {"num_sanity_val_steps": 0, "log_every_n_steps": 1, "enable_model_summary": False}
_WHOLE_NUMBERS = {"max_epochs", "min_epochs", "max_steps", "log_every_n_steps", "num_sanity_val_steps"}
# PAME sets these itself, or would be left with no model to save.
_RESERVED = {"callbacks", "logger", "plugins", "enable_checkpointing", "barebones", "fast_dev_run"}
_PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")

log = logging.getLogger(__name__)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Without its tips, which are about loader workers and paid services. The caller's logging and signal
    handlers are put back afterwards: on Ctrl-C, Lightning sets that signal to be ignored for good."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    with ExitStack() as restoring, warnings.catch_warnings():
        if threading.current_thread() is threading.main_thread():
            restoring.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        for logger in loggers:
            restoring.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")
        yield


class _Parallel(DDPStrategy):
    def __init__(self, compress: bool) -> None:
        # Searching for unused parameters also fixes the buckets, and so the order of the sums after a resume.
        super().__init__(find_unused_parameters=True, gradient_as_bucket_view=True)
        self.compress = compress

    def configure_ddp(self) -> None:
        super().configure_ddp()
        if self.compress and isinstance(self.model, DistributedDataParallel):
            self.model.register_comm_hook(None, _send_as_bf16)


def _send_as_bf16(group: Any, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Under its own name torch refuses this hook on a CPU, where it works and can be tested."""
    return bf16_compress_hook(group, bucket)


def make_trainer(
    settings: Mapping[str, Any],
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    compress_gradients: bool = False,
) -> Trainer:
    """With no `devices`, it takes the ranks that a launcher has started, or else every GPU."""
    check_trainer_keys(settings)
    for kind, given in ((Callback, callbacks), (Logger, loggers)):
        if others := [item for item in given if not isinstance(item, kind)]:
            raise UserError(f"{others[0]!r:.60} is not an instance of Lightning's {kind.__name__}. Give one.")
    # Tasks of srun that ask for one device and one node each are runs of their own.
    layout = {} if settings.get("devices") == settings.get("num_nodes") == 1 else launcher_layout()
    arguments: dict[str, Any] = _DEFAULTS | layout | dict(settings) | {"use_distributed_sampler": False}
    if arguments.get("devices", "auto") in ("auto", -1) and "devices" in layout:
        arguments["devices"] = layout["devices"]
    if arguments.get("enable_progress_bar", True) and not any(isinstance(c, ProgressBar) for c in callbacks):
        callbacks = [Progress(), *callbacks]
    arguments |= {"callbacks": list(callbacks), "logger": list(loggers) or False}
    arguments["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in callbacks)
    trainer = _build(arguments, settings)
    found = {"devices": trainer.num_devices, "num_nodes": trainer.num_nodes}
    if wrong := [key for key in layout if layout[key] != found[key]]:
        raise UserError(
            f"trainer.{wrong[0]} is {found[wrong[0]]}, but torchrun or srun started {layout[wrong[0]]}. "
            f"Leave the setting out. {APART}"
        )
    if trainer.num_devices * trainer.num_nodes > 1 or isinstance(trainer.strategy, DDPStrategy):
        if not str(arguments.get("strategy", "auto")).startswith(("auto", "ddp")):
            raise UserError(f"trainer.strategy is {arguments['strategy']}. PAME uses DDP, so leave it out.")
        if isinstance(arguments.get("val_check_interval"), str | dict):
            raise UserError("Ranks have their own clocks. Give trainer.val_check_interval as a number.")
        strategy = _Parallel(compress_gradients) if trainer.num_devices * trainer.num_nodes > 1 else "auto"
        trainer = _build(arguments | {"strategy": strategy}, settings)
    if trainer.precision not in _PRECISIONS:
        raise UserError(f"trainer.precision is {trainer.precision}. Choose from: {', '.join(_PRECISIONS)}.")
    if type(parts := trainer.accumulate_grad_batches) is not int or parts < 1:
        raise UserError(f"trainer.accumulate_grad_batches is {parts}, and must be a whole number from 1.")
    # The module does both, and Lightning refuses them beside manual optimisation.
    trainer.accumulate_grad_batches, trainer.gradient_clip_val = 1, None
    # Its SIGTERM handler sends a message to the other ranks, in the middle of whatever they are exchanging.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def lone_trainer(what: str, settings: Mapping[str, Any]) -> Trainer:
    """It settles the device and the precision for a job that has no loop of Lightning's."""
    trainer = make_trainer({"devices": 1, "num_nodes": 1} | dict(settings))
    if trainer.num_devices * trainer.num_nodes > 1:
        raise UserError(f"{what} uses one device. Leave trainer.devices and trainer.num_nodes out.")
    return trainer


def check_trainer_keys(settings: Mapping[str, Any]) -> None:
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


@quiet_lightning()
def _build(arguments: Mapping[str, Any], given: Mapping[str, Any]) -> Trainer:
    try:
        # `launch` describes every launcher in this environment's variables.
        return Trainer(**arguments, plugins=[LightningEnvironment()])
    except (MisconfigurationException, TypeError, ValueError) as error:
        named = " ".join(f"trainer.{key}={value}" for key, value in given.items())
        raise UserError(f"Lightning refuses a setting among {named}: {error}") from None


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
