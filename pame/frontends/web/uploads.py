"""A visitor's picture, clip or recording, checked before the model sees it."""

import base64
import io
from pathlib import Path

from pame.dialogue import Media
from pame.errors import UserError
from pame.frontends.attachments import Tracks, is_clip, is_still, tracks_of
from pame.inference.perception import frames_of

MOST_MEGABYTES = 100
THUMBNAIL = (320, 240)


def thumbnail(path: Path) -> str | None:
    """As a data URL, or None for a recording. It refuses a file that gives neither by itself."""
    if not (is_still(path) or is_clip(path)):
        raise UserError(
            f"{path.name} is not a picture or a clip or a recording that can be read. "
            "Try JPEG, PNG, MP4, WebM, WAV or MP3."
        )
    if tracks_of(path) == Tracks(picture=False, sound=True):
        return None
    [frame] = frames_of(Media(path), 1)
    frame.thumbnail(THUMBNAIL)
    frame.save(encoded := io.BytesIO(), "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
