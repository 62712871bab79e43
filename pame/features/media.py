"""What can be told about turns' clips, images and recordings without decoding them."""

import hashlib
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pame.dialogue import AUDIO, VISION, Dialogue, Media, Turn
from pame.errors import UserError

SAMPLE_BYTES = 4096
_IMAGE = re.compile(r"\.(avif|bmp|gif|hei[cf]|jfif|jpe?g|png|ppm|tiff?|webp)", re.IGNORECASE)


@dataclass(frozen=True)
class Sense:
    """Where a stream that PAME encodes comes from, and the words for it."""

    stream: str
    of: Callable[[Turn], Media | None]
    files: str
    gives: str


def is_image(media: Media) -> bool:
    """By its name."""
    return bool(_IMAGE.fullmatch(media.path.suffix))


def _own_or_clips(turn: Turn) -> Media | None:
    return turn.audio or (replace(turn.media, side=None) if turn.media and not is_image(turn.media) else None)


PICTURES = Sense(VISION, lambda turn: turn.media, "clips or images", "picture")
RECORDINGS = Sense(AUDIO, lambda turn: turn.audio, "recordings", "sound")
ALL_SOUND = Sense(AUDIO, _own_or_clips, "recordings or clips", "sound")


def with_media(
    dialogues: Sequence[Dialogue], sense: Sense = PICTURES
) -> Iterator[tuple[Dialogue, int, Media]]:
    for dialogue in dialogues:
        for index, turn in enumerate(dialogue.turns):
            if media := sense.of(turn):
                yield dialogue, index, media


def absence(path: Path) -> str:
    """Why there is nothing to read at `path`. Empty if there is something."""
    try:
        return "missing" if not path.is_file() else "" if path.stat().st_size else "empty"
    except OSError as error:
        return str(error.strerror)


def describe(dialogue: Dialogue, index: int, media: Media, cause: str) -> str:
    return f"{media.path} (dialogue {dialogue.id}, turn {index + 1}): {cause}"


def require_most(dialogues: Sequence[Dialogue], sense: Sense = PICTURES) -> None:
    """A few lost clips are normal. When most are lost, the path is wrong."""
    paths = [media.path for _, _, media in with_media(dialogues, sense)]
    missing = [path for path in paths if absence(path) == "missing"]
    if 2 * len(missing) > len(paths):
        folder = statistics.mode(path.parent for path in missing)
        example = next(path.name for path in missing if path.parent == folder)
        raise UserError(
            f"{len(missing):,} of {len(paths):,} {sense.files} are missing, such as {example}. "
            f"PAME looked in {folder}. Put them there, or correct their paths. "
            f"Only a model that is trained with `-c no_{sense.stream}` needs none."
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
