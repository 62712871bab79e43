"""`trainer.*` settings -> a Lightning Trainer."""

import inspect
import logging
import signal
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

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
from pame.gpu import require_usable

_DEFAULTS = {"num_sanity_val_steps": 0, "log_every_n_steps": 1, "enable_model_summary": False}
_LEAST = {
    "accumulate_grad_batches": 1,
    "check_val_every_n_epoch": 1,
    "gradient_clip_val": 0,
    "log_every_n_steps": 0,
}
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a fraction",
    str: "text",
    list: "a list",
    dict: "a mapping",
}
_SHORT_RUN = "it would leave no model to save. For a short run, use trainer.max_steps"
_RESERVED = {
    "callbacks": "it takes objects. In Python, pass `callbacks=` to pame.finetune or pame.evaluate",
    "logger": "it takes objects. Use wandb.*, or in Python pass `loggers=` to pame.finetune or pame.evaluate",
    "plugins": "PAME sets up the ranks and the precision itself. Leave it out",
    "enable_checkpointing": "PAME saves the run itself. Use checkpoint.every_steps",
    "barebones": _SHORT_RUN,
    "fast_dev_run": _SHORT_RUN,
}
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

    def _setup_model(self, model: torch.nn.Module) -> DistributedDataParallel:
        """Lightning does it on a side stream, for CUDA graphs. Gradients would then cross streams."""
        return DistributedDataParallel(model, self.determine_ddp_device_ids(), **self._ddp_kwargs)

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
        if isinstance(arguments.get("val_check_interval"), str | dict):
            raise UserError("Ranks have their own clocks. Give trainer.val_check_interval as a number.")
        strategy = _Parallel(compress_gradients) if trainer.num_devices * trainer.num_nodes > 1 else "auto"
        trainer = _build(arguments | {"strategy": strategy}, settings)
    if trainer.precision not in _PRECISIONS:
        raise UserError(f"trainer.precision is {trainer.precision}. Choose from: {', '.join(_PRECISIONS)}.")
    for device in local_devices(trainer):
        require_usable(device)
    # The module does both, and Lightning refuses them beside manual optimisation.
    trainer.accumulate_grad_batches, trainer.gradient_clip_val = 1, None
    # Its SIGTERM handler sends a message to the other ranks, in the middle of whatever they are exchanging.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def local_devices(trainer: Trainer) -> list[torch.device]:
    """One for each rank on this node."""
    return getattr(trainer.strategy, "parallel_devices", None) or [trainer.strategy.root_device]


def lone_trainer(what: str, settings: Mapping[str, Any]) -> Trainer:
    """It settles the device and the precision for a job that has no loop of Lightning's."""
    trainer = make_trainer({"devices": 1, "num_nodes": 1} | dict(settings))
    if trainer.num_devices * trainer.num_nodes > 1:
        raise UserError(f"{what} uses one device. Leave trainer.devices and trainer.num_nodes out.")
    return trainer


def check_trainer_keys(settings: Mapping[str, Any]) -> None:
    """Lightning would fail on some of these only once it is running, and misread others."""
    parameters = inspect.signature(Trainer).parameters
    for key, value in settings.items():
        if key in _RESERVED:
            raise UserError(f"trainer.{key} is not a setting here, as {_RESERVED[key]}.")
        if key not in parameters:
            known = (f"trainer.{name}" for name in parameters.keys() - _RESERVED)
            raise UserError(f"Unknown key 'trainer.{key}'. {suggest(f'trainer.{key}', known)}")
        kinds = _kinds(parameters[key].annotation)
        if not (isinstance(value, tuple(kinds)) or (bool in kinds and value in (0, 1))):
            wanted = " or ".join(name for kind, name in _KINDS.items() if kind in kinds)
            raise UserError(f"trainer.{key}={value} is not {wanted}.")
        if key in _LEAST and value is not None and value < _LEAST[key]:
            wanted = "number" if float in kinds else "whole number"
            raise UserError(f"trainer.{key} is {value}, and must be a {wanted} from {_LEAST[key]}.")
    if not str(strategy := settings.get("strategy", "auto")).startswith(("auto", "ddp", "single_device")):
        raise UserError(f"trainer.strategy is {strategy}. PAME uses DDP, so leave it out.")


def _kinds(hint: Any) -> set[type]:
    if get_origin(hint) is Literal:
        return {*map(type, get_args(hint))}
    if get_origin(hint) in (Union, UnionType):
        return {kind for part in get_args(hint) for kind in _kinds(part)}
    return {get_origin(hint) or hint}


@quiet_lightning()
def _build(arguments: Mapping[str, Any], given: Mapping[str, Any]) -> Trainer:
    def attempt(without: str = "") -> Trainer | Exception:
        try:
            kept = {key: value for key, value in arguments.items() if key != without}
            # `launch` describes every launcher in this environment's variables.
            return Trainer(**kept, plugins=[LightningEnvironment()])
        except (MisconfigurationException, TypeError, ValueError, ImportError) as error:
            return error

    if isinstance(result := attempt(), Trainer):
        return result
    # Its message may name no key. The fault lies with those whose absence ends it.
    blamed = [key for key in given if str(attempt(without=key)) != str(result)]
    named = " with ".join(f"trainer.{key}={given[key]}" for key in blamed or given)
    raise UserError(f"Lightning refuses {named}: {result}")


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
