"""A visitor's picture, clip or recording, checked before the model sees it."""

import base64
import io
from contextlib import suppress
from pathlib import Path

import av
from PIL import Image, UnidentifiedImageError

from pame.dialogue import Media
from pame.errors import UserError
from pame.features.frames import STILL_FORMATS
from pame.frontends.attachments import Tracks, tracks_of
from pame.inference.perception import frames_of

MOST_MEGABYTES = 100
THUMBNAIL = (320, 240)
# Each holds its own frames or sound. FFmpeg also plays lists, which could name the server's files.
CLIP_FORMATS = "mov,matroska,avi,gif,mpeg,mpegts,ogg,flv,asf,wav,mp3,flac,aac,aiff,caf,amr"


def thumbnail(path: Path) -> str | None:
    """As a data URL, or None for a recording. It refuses a file that gives neither by itself."""
    if not _stands_alone(path):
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


def _stands_alone(path: Path) -> bool:
    try:
        Image.open(path, formats=STILL_FORMATS).close()
    except UnidentifiedImageError:
        with suppress(av.FFmpegError):
            av.open(
                str(path), container_options={"format_whitelist": CLIP_FORMATS}, metadata_errors="ignore"
            ).close()
            return True
        return False
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        pass  # it is a still, and reading it will say what is wrong
    return True
