"""What the processes of one run tell each other. A lone process is the leader of one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from torch import distributed

from pame.errors import SharedError, UserError, explained

T = TypeVar("T")


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def is_leader() -> bool:
    """The leader alone writes to the run's folder and reports."""
    return rank() == 0


def gather(value: T) -> list[T]:
    """Every rank's value, on every rank."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    distributed.all_gather_object(values, value)
    return values


@contextmanager
def together() -> Iterator[None]:
    """Wait until all ranks have run the block. If it failed on one, it fails on all."""
    failure = None
    try:
        yield
    except (UserError, OSError) as error:
        if world_size() == 1:
            raise
        failure = explained(error)
    for number, message in enumerate(gather(failure)):
        if message:
            raise SharedError(f"On rank {number}: {message}" if number else message)


def require_same(values: dict[str, Any], cure: str) -> None:
    every = gather(values)
    for number, theirs in enumerate(every):
        if keys := [key for key in every[0] | theirs if every[0].get(key) != theirs.get(key)]:
            raise SharedError(f"Ranks 0 and {number} differ in {', '.join(keys)}. {cure}")
