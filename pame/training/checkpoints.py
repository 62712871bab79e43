"""`last.ckpt`: all that a run needs to continue from a step.

The step alone decides the learning rate, the dropout and the place in the data. So the file holds none of
them, nor anything of the ranks, and Lightning's loops are put back from the step.
"""

from enum import Enum
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import Trainer

from pame.errors import UserError
from pame.io.atomic import replacing
from pame.io.versioned import check_format

FORMAT = 2


def write_checkpoint(path: Path, trainer: Trainer) -> None:
    """Lightning's own writer holds a second copy in memory, and passes through the temp folder."""
    checkpoint = {
        "pame_format": FORMAT,
        "base": cast(Any, trainer.lightning_module).config.model.base,
        "epoch": trainer.current_epoch,
        "global_step": trainer.global_step,
        "state_dict": trainer.lightning_module.state_dict(),
        "optimizer_states": [trainer.optimizers[0].state_dict()],
        "callbacks": {
            key: _plain(key, state)
            for key, part in _callbacks(trainer).items()
            if (state := part.state_dict())
        },
        "MixedPrecision": trainer.precision_plugin.state_dict(),
    }
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(checkpoint, file)


def restore_checkpoint(path: Path, trainer: Trainer) -> None:
    """For when the trainer has made its optimiser, and has not begun its loop."""
    try:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        check_format(path, checkpoint["pame_format"], FORMAT)
    except (RuntimeError, OSError, EOFError, UnpicklingError, KeyError):
        raise UserError(f"{path} is damaged. Restore it, or delete it to start again.") from None
    try:
        trainer.lightning_module.load_state_dict(checkpoint["state_dict"])
    except RuntimeError:
        raise UserError(f"{path} is of another model. Restore it, or delete it to start again.") from None
    trainer.optimizers[0].load_state_dict(checkpoint["optimizer_states"][0])
    if scale := checkpoint.get("MixedPrecision"):
        trainer.precision_plugin.load_state_dict(scale)
    for key, callback in _callbacks(trainer).items():
        if key in checkpoint["callbacks"]:
            callback.load_state_dict(checkpoint["callbacks"][key])
    _move_loops(trainer, checkpoint["global_step"])


def _plain(name: str, state: Any) -> Any:
    """A checkpoint is read with `weights_only`, which would refuse any other kind of value."""
    if isinstance(state, dict):
        return {_plain(name, key): _plain(name, value) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return (list if isinstance(state, list) else tuple)(_plain(name, value) for value in state)
    if isinstance(state, np.generic | Enum):
        return state.value if isinstance(state, Enum) else state.item()
    if not isinstance(state, torch.Tensor | str | float | int | None):
        raise UserError(
            f"The state of {name} holds a {type(state).__name__}. Give tensors, numbers and text."
        )
    return state


def _callbacks(trainer: Trainer) -> dict[str, Any]:
    return {callback.state_key: callback for callback in trainer.callbacks}  # type: ignore[attr-defined]


def _move_loops(trainer: Trainer, step: int) -> None:
    """To inside an epoch that has a step left, with the last step's validation done.

    From the other states that it saves, Lightning may repeat a validation or skip an epoch.
    """
    loop = trainer.fit_loop
    loop.setup_data()
    epoch, taken = divmod(step, int(trainer.num_training_batches))
    state = loop.state_dict()
    epochs = {"ready": epoch + 1, "started": epoch + 1, "processed": epoch, "completed": epoch}
    state["epoch_progress"] = {"total": epochs, "current": epochs}
    for key in ("batch_progress", "manual_optimization.optim_step_progress"):
        counters = state[f"epoch_loop.{key}"]
        counters["total"] = dict.fromkeys(counters["total"], step)
        counters["current"] = dict.fromkeys(counters["current"], taken)
    loop.load_state_dict(state)
