"""The ranks that a command starts on its own node. None outlives the command, nor the command one of them."""

import logging
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pickle import PicklingError
from types import ModuleType
from typing import Any, NoReturn

import cloudpickle
import torch
from tqdm import tqdm

from pame.distributed.interruption import Stopped
from pame.errors import SharedError, UserError, explained

START_METHOD = "spawn"
NOTICE_SECONDS = 5  # for a busy system to report a death, after the dead rank's connections have closed
GRACE_SECONDS = 45  # for a process to notice by itself that the run is over, and close its files


def start_process(target: Callable[..., object], *arguments: Any, name: str) -> BaseProcess:
    context = multiprocessing.get_context(START_METHOD)
    process = context.Process(target=target, args=arguments, name=name)  # type: ignore[attr-defined]
    # Or the process would import the caller's script, and so run it again.
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = script
    return process


def end_with_parent() -> NoReturn:
    """Or a process whose parent was killed would keep its GPU."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


class Workers:
    def __init__(self, count: int, job: Callable[[], object]) -> None:
        """Local ranks 1 to `count`. The classes of a script or a notebook travel to them by value."""
        try:
            pickled = cloudpickle.dumps(job) if count else b""
        except (PicklingError, TypeError) as error:
            raise UserError(
                f"A callback, logger or module cannot be sent to the other ranks: {error}. Open files and "
                "connections in its `setup` hook, or start the script with torchrun."
            ) from None
        self.processes = [
            start_process(_work, dict(os.environ, LOCAL_RANK=str(n)), pickled, name=f"Local rank {n}")
            for n in range(1, count + 1)
        ]
        self.over = threading.Event()
        self.reaping = threading.Lock()  # an exit status can be read once, and two threads wait for it
        if self.processes:
            threading.Thread(target=self._end_a_hang, daemon=True).start()

    def join(self) -> None:
        self.over.set()
        for process in self.processes:
            process.join(GRACE_SECONDS)
            process.kill()

    def abandon(self, error: BaseException) -> NoReturn:
        """Report an error that the other ranks do not know of, and exit at once.

        An orderly exit closes NCCL, which would wait for them while they wait for this rank.
        """
        if isinstance(error, RuntimeError | UserError) and (death := self._death(NOTICE_SECONDS)):
            error = death
        for process in self.processes:
            process.kill()
        status = 1
        if isinstance(error, UserError | OSError):
            print(f"Error: {explained(error)}", file=sys.stderr)
        elif isinstance(error, SystemExit | KeyboardInterrupt):
            status = code if isinstance(code := getattr(error, "code", 130), int) else 1
        else:
            traceback.print_exception(error)
        sys.stderr.flush()
        os._exit(status)

    def _end_a_hang(self) -> None:
        """NCCL does not tell a rank that its peer has died."""
        if (death := self._death(None)) and not self.over.wait(GRACE_SECONDS):
            self.abandon(death)

    def _death(self, timeout: float | None) -> UserError | None:
        ended = wait([process.sentinel for process in self.processes], timeout) if self.processes else []
        for process in self.processes:
            if process.sentinel not in ended:
                continue
            with self.reaping:
                process.join(1)
            if (status := process.exitcode) and status < 0:
                return UserError(
                    f"{process.name} was killed by signal {-status}. If the system ran out of memory, lower "
                    "hardware.pass_tokens or trainer.devices. The same command continues the run."
                )
            if status:
                return UserError(f"{process.name} failed, and says why above.")
        return None


def _work(environment: Mapping[str, str], job: bytes) -> None:
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))
    logging.getLogger("pame").setLevel(logging.ERROR)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process is said to leak
    threading.Thread(target=end_with_parent, daemon=True).start()
    with suppress(SharedError, Stopped, KeyboardInterrupt):  # the leader reports these
        cloudpickle.loads(job)()
