"""The error that the command line shows without a traceback, and the cures that its messages offer."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
SMALLER_MICRO_BATCHES = (
    "Lower hardware.pass_tokens, to 1024 say, or set hardware.checkpoint_activations=true. Neither changes "
    "the batch, and an unfinished run continues with them."
)
SMALLER_BATCHES = "Lower decode.batch_size, to 4 say. It changes no figure."
FEWER_FRAMES = "Lower vision.batch_size."
SMALLER_MODEL = (
    "Choose a free device with CUDA_VISIBLE_DEVICES, or a smaller model with model.blocks or model.base."
)


class UserError(ValueError):
    """A mistake that the user can mend. Its message names the file, line or key, and the cure."""


class MissingColumn(UserError):
    """A file lacks a column or key that was asked for."""


class SharedError(UserError):
    """One that every rank raises at the same point, so that none is left waiting for another."""


@contextmanager
def needing_extra(name: str) -> Iterator[None]:
    """Around the imports of an optional feature."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"This needs {error.name}. In PAME's folder, run: pip install '.[{name}]'") from None


@contextmanager
def curing_out_of_memory(cure: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        cause = first_line(error)
        said = any(words in cause for words in ("out of memory", "can't allocate memory", "ALLOC_FAILED"))
        if not (said or "MemoryError" in type(error).__name__):  # torch's own kind, without importing torch
            raise
        raise UserError(f"Out of memory. {cure}\n({cause})") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `word`, or all of them if none is near."""
    known = sorted(choices)
    section, dot, key = word.rpartition(".")
    if dot and (rests := [one.removeprefix(section + dot) for one in known if one.startswith(section + dot)]):
        # Their common section would make any two keys look alike.
        nearest = [section + dot + rest for rest in get_close_matches(key, rests, n=1)]
        nearest = [one for one in known if one.endswith(dot + key)] or nearest
        known = [section + dot + rest for rest in rests]
    else:
        nearest = known if len(known) == 1 else get_close_matches(word, known, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."


def explained(error: BaseException) -> str:
    """A UserError or the system's, as the user reads it."""
    if not (isinstance(error, OSError) and error.errno in NO_ROOM):
        return str(error)
    place = error.filename or "standard output or a temporary file"
    return f"Cannot write {place}: {error.strerror}. Make room there, or choose another place."


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
