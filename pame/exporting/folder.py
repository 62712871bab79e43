"""The folder that an export fills. It never overwrites, and a failed export leaves it empty."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pame.errors import UserError
from pame.io.atomic import writing


def require_unused(folder: Path) -> None:
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give a new or empty folder.")
    if folder.is_dir() and (entry := next(folder.iterdir(), None)):
        raise UserError(f"{folder} already holds {entry.name}. Give a new or empty folder.")


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yield a place to write to, whose files move into `folder` if the block succeeds."""
    folder.mkdir(parents=True, exist_ok=True)
    require_unused(folder)
    with writing(folder), TemporaryDirectory(prefix=".partial-", dir=folder) as partial:
        yield Path(partial)
        for file in list(Path(partial).iterdir()):
            file.rename(folder / file.name)
