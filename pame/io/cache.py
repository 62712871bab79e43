"""The cache folder, and taking turns to write in it."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pooch
from filelock import FileLock, Timeout

from pame.io.paths import with_home

log = logging.getLogger(__name__)


def cache_folder(name: str) -> Path:
    return with_home(os.environ.get("PAME_CACHE") or pooch.os_cache("pame")) / name


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Wait until no other process writes to `folder`. The system frees the lock of one that dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another process that is writing to %s.", folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
