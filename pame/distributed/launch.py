"""Bringing the ranks of a run together, whether the command, torchrun or srun starts them.

Lightning's launcher runs the whole command again in each rank, so a command could hold only one Trainer, and
it kills the leader as soon as another rank exits, which a signalled run has to.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.pytorch import Trainer
from torch import distributed

from pame.distributed import ranks
from pame.distributed.interruption import Stopped
from pame.distributed.launchers import launcher_layout, srun_variables
from pame.distributed.workers import Workers
from pame.errors import SharedError, UserError, first_line

PATIENCE_SECONDS = 90
SAME_FILES = "Every node needs the same corpus, clips and models."
_MEETING = ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK")
_CURES = "Between nodes, check MASTER_ADDR. Between GPUs, try NCCL_P2P_DISABLE=1 and `pame doctor`."

log = logging.getLogger(__name__)
_followed = False


def is_only_process(trainer: Trainer) -> bool:
    """Before `all_ranks`: whether no other rank is running yet."""
    return trainer.num_nodes == 1 and "LOCAL_RANK" not in os.environ and not launcher_layout()


def has_led() -> bool:
    """After `all_ranks`: whether this process is the one to report the result."""
    return not _followed


@contextmanager
def all_ranks(trainer: Trainer, job: Callable[[], object]) -> Iterator[None]:
    """Connect the trainer's ranks. Those that are not running yet are started on `job`, which leads here."""
    global _followed
    _followed = False
    if trainer.num_devices * trainer.num_nodes == 1:
        yield
        return
    with _restoring_environment():
        workers = _start_workers(trainer, job)
        shared: BaseException | None = None
        try:
            _connect(trainer)
            if _followed := not ranks.is_leader():
                logging.getLogger("pame").setLevel(logging.ERROR)
            try:
                yield
            except (SharedError, Stopped) as error:
                shared = error
            ranks.gather(None)  # a launcher may kill the rest when one exits, and the leader may be writing
            # torchrun's store would give a second group the addresses of the first, so that one is kept.
            if shared or "TORCHELASTIC_RUN_ID" not in os.environ:
                distributed.destroy_process_group()
        except BaseException as error:
            workers.abandon(error)
        workers.join()
    if shared:
        raise shared


def _start_workers(trainer: Trainer, job: Callable[[], object]) -> Workers:
    env = os.environ
    env |= srun_variables()
    if "OMP_NUM_THREADS" not in env:
        env["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // trainer.num_devices))
        torch.set_num_threads(int(env["OMP_NUM_THREADS"]))
    if "LOCAL_RANK" in env:
        return Workers(0, job)
    if trainer.num_nodes == 1:
        env |= dict(zip(_MEETING, ("127.0.0.1", str(find_free_network_port()), "0"), strict=True))
    elif not all(name in env for name in _MEETING):
        raise UserError(
            f"trainer.num_nodes={trainer.num_nodes} needs this command on every node. Use SLURM=1 or "
            f"torchrun, or set {', '.join(_MEETING)} on each."
        )
    env["LOCAL_RANK"] = "0"
    return Workers(trainer.num_devices - 1, job)


def _connect(trainer: Trainer) -> None:
    reminder = threading.Timer(PATIENCE_SECONDS, log.warning, ["Still waiting for other ranks. %s", _CURES])
    reminder.start()
    try:
        trainer.strategy.setup_environment()
        ranks.gather(None)  # a bad link between GPUs hangs here
    except RuntimeError as error:
        raise UserError(f"The ranks cannot meet: {first_line(error)}\n{_CURES}") from None
    finally:
        reminder.cancel()


@contextmanager
def _restoring_environment() -> Iterator[None]:
    environment, threads, level = dict(os.environ), torch.get_num_threads(), logging.getLogger("pame").level
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        torch.set_num_threads(threads)
        logging.getLogger("pame").setLevel(level)
