"""What can be told about turns' clips and images without decoding them."""

import hashlib
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from pame.dialogue import Dialogue, Media
from pame.errors import UserError

SAMPLE_BYTES = 4096


def with_media(dialogues: Sequence[Dialogue]) -> Iterator[tuple[Dialogue, int, Media]]:
    for dialogue in dialogues:
        for index, turn in enumerate(dialogue.turns):
            if turn.media:
                yield dialogue, index, turn.media


def absence(path: Path) -> str:
    """Why there is nothing to read at `path`. Empty if there is something."""
    try:
        return "missing" if not path.is_file() else "" if path.stat().st_size else "empty"
    except OSError as error:
        return str(error.strerror)


def describe(dialogue: Dialogue, index: int, media: Media, cause: str) -> str:
    return f"{media.path} (dialogue {dialogue.id}, turn {index + 1}): {cause}"


def require_most(dialogues: Sequence[Dialogue]) -> None:
    """A few lost clips are normal. When most are lost, the path is wrong."""
    paths = [media.path for _, _, media in with_media(dialogues)]
    missing = [path for path in paths if absence(path) == "missing"]
    if 2 * len(missing) > len(paths):
        folder = statistics.mode(path.parent for path in missing)
        example = next(path.name for path in missing if path.parent == folder)
        raise UserError(
            f"{len(missing):,} of {len(paths):,} clips or images are missing, such as {example}. "
            f"PAME looked in {folder}. Put them there, or correct their paths. "
            "Only a model that is trained with `-c no_vision` needs none."
        )


def fingerprint(media: Media) -> str:
    """Changes with the file, and costs the same at any length. A moved file keeps it."""
    status = media.path.stat()  # its time counts in whole seconds, which is all that scp and tar keep
    digest = hashlib.sha256(f"{status.st_size} {int(status.st_mtime)} {media.span} {media.side}".encode())
    # Files from one archive often share their time, and uncompressed ones their size.
    with media.path.open("rb") as file:
        for start in (0, status.st_size // 2, max(0, status.st_size - SAMPLE_BYTES)):
            file.seek(start)
            digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()[:16]
