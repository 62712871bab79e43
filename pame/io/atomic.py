"""Writing a file so that a reader sees the old version or the new one, never a part."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pame.errors import NO_ROOM


@contextmanager
def writing(place: Path | str) -> Iterator[None]:
    """The system names the file when it cannot be opened, but not when the disk fills up."""
    try:
        yield
    except Exception as error:  # libraries in Rust raise their own kinds, and quote the system's number
        quoted = re.search(r"\(os error (\d+)\)", str(error))
        number = int(quoted[1]) if quoted else getattr(error, "errno", 0)
        if number not in NO_ROOM:
            raise
        raise OSError(number, os.strerror(number), str(place)) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())  # a network disk may say only now that it is full
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
