"""Unpacking MELD's archive of archives in one pass.

No member's path is used: only regular files with known names are copied, each to a place chosen here.
"""

import gzip
import hashlib
import logging
import os
import shutil
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO, cast

from tqdm import tqdm

from pame.data_modules.meld_layout import CLIP, CLIP_FOLDERS, PARTS, TABLES
from pame.errors import UserError
from pame.io.atomic import replacing
from pame.io.cache import cache_folder, sole_writer

_INNER = [f"{part}.tar.gz" for part in PARTS.values()]

log = logging.getLogger(__name__)


def unpacked_copy(archives: Sequence[Path]) -> Path:
    """The folder in the cache that holds a user's archives, unpacked on first use."""
    identity = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in archives]
    folder = cache_folder("meld") / f"unpacked-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}"
    if not folder.is_dir():
        with sole_writer(folder.parent):
            unpack(archives, folder)
    return folder


def unpack(archives: Sequence[Path], folder: Path) -> None:
    """`folder` appears once all is unpacked and verified. The caller is its parent's sole writer."""
    if folder.is_dir():
        return
    staging = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)  # what an earlier attempt left was never verified
    for archive in archives:
        log.info("Unpacking %s into %s.", archive, folder)
        try:
            with (
                archive.open("rb") as file,
                tqdm.wrapattr(file, "read", archive.stat().st_size, mininterval=5) as read,
            ):
                _copy_members(read, staging)
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            shutil.rmtree(staging, ignore_errors=True)
            raise UserError(
                f"{archive} is damaged or not MELD's archive ({error}). Delete it and fetch it again."
            ) from None
    if not any((staging / name).is_dir() for name in CLIP_FOLDERS.values()):
        raise UserError(
            f"{archives[0]} holds none of MELD's clips. Expected {', '.join(CLIP_FOLDERS.values())}."
        )
    staging.rename(folder)


def _copy_members(packed: IO[bytes], folder: Path, outer: bool = True) -> None:
    with gzip.open(packed) as stream, tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as tar:
        for member in tar:
            path = PurePosixPath(member.name)
            if not member.isfile():
                continue
            content = cast(IO[bytes], tar.extractfile(member))
            if outer and path.name in _INNER:
                _copy_members(content, folder, outer=False)
            elif path.name in TABLES.values():
                _copy(content, folder / path.name, member.mtime)
            elif CLIP.fullmatch(path.name) and path.parent.name in CLIP_FOLDERS.values():
                _copy(content, folder / path.parent.name / path.name, member.mtime)
        # gzip checks its CRC only at the end of the stream, which tar stops short of.
        while stream.read(2**16):
            pass


def _copy(content: IO[bytes], path: Path, time: float) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        shutil.copyfileobj(content, file)
    os.utime(path, (time, time))  # so that stored features outlive unpacking again
