"""A user's own features: `.npy` and `.npz` files, or numbers given inline."""

import os
import re
import zipfile
import zlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from pame.dialogue import AUDIO, VISION, Numbers
from pame.errors import UserError, first_line

SUFFIXES = (".npy", ".npz")
MAX_WIDTH = 65_536
# `--shuffle` and the rows of `pame ablate` take these for other things.
RESERVED = (VISION, AUDIO, "pictures", "personality", "emotion", "mask", "residual", "personality_vision")
_DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def stream_name(where: str, written: object) -> str:
    name = str(written).strip().casefold()
    if name in RESERVED or not re.fullmatch(r"\w[\w-]{0,39}", name):
        raise UserError(
            f"{where}: {name[:50]!r} cannot name features. Use up to 40 letters, digits, _ and -, "
            f"and none of {', '.join(RESERVED)}."
        )
    return name


def as_vectors(where: str, given: Any) -> np.ndarray:
    """[moments, width] in fp32, from one vector or from one for each moment."""
    try:
        array = np.asarray(given.detach().cpu().float() if hasattr(given, "detach") else given)
    except ValueError:
        raise UserError(f"{where}: its rows have different lengths. Give each the same width.") from None
    if array.dtype.kind not in "fiub":
        raise UserError(f"{where}: it holds null, text or complex values. Give an array of floats.")
    if not array.size:
        raise UserError(f"{where}: the array is empty. Leave it out for this turn.")
    vectors = array.reshape(-1, array.shape[-1] if array.ndim else 1)
    if sum(size > 1 for size in array.shape[:-1]) > 1 or vectors.shape[1] > MAX_WIDTH:
        raise UserError(
            f"{where}: its shape is {array.shape}. Give one vector of at most {MAX_WIDTH:,} numbers, "
            "or a row of them for each moment."
        )
    with np.errstate(over="ignore"):
        vectors = vectors.astype(np.float32)
    if bad := int((~np.isfinite(vectors)).sum()):
        raise UserError(
            f"{where}: {bad:,} of its {vectors.size:,} values are NaN or infinite. "
            "Drop those rows, or fill them in, as np.nan_to_num does."
        )
    return vectors


def to_numbers(where: str, given: Any) -> Numbers:
    vectors = as_vectors(where, given)
    return Numbers(vectors.tobytes(), vectors.shape[1])


def from_numbers(numbers: Numbers) -> np.ndarray:
    return np.frombuffer(numbers.fp32, np.float32).reshape(-1, numbers.width)


def names_in(path: Path) -> Mapping[str, object]:
    """Those of an `.npz` file's arrays."""
    return _archive(path)[1]


def read_vectors(where: str, path: Path, name: str | None = None) -> np.ndarray:
    """An `.npy` file, or the array of an `.npz` that has this `name`."""
    try:
        with path.open("rb") if name is None else _archive(path)[0].open(f"{name}.npy") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except _DAMAGE as error:
        raise _unreadable(where, error) from None
    return as_vectors(where, array)


def _archive(path: Path) -> tuple[zipfile.ZipFile, dict[str, None]]:
    try:
        status = path.stat()
        # A forked process must not share the position in an open file.
        return _opened(path, status.st_mtime_ns, status.st_size, os.getpid())
    except _DAMAGE as error:
        raise _unreadable(str(path), error) from None


@lru_cache(16)  # listing a corpus's arrays takes far longer than reading one
def _opened(path: Path, *_version: int) -> tuple[zipfile.ZipFile, dict[str, None]]:
    archive = zipfile.ZipFile(path)
    return archive, dict.fromkeys(name[:-4] for name in archive.namelist() if name.endswith(".npy"))


def _unreadable(where: str, error: Exception) -> UserError:
    return UserError(
        f"{where}: cannot be read ({first_line(error)}). Save arrays of numbers with np.save, or with "
        "np.savez for several. PAME reads no pickles."
    )
