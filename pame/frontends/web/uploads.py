"""A visitor's picture or clip, checked before the model sees it."""

import base64
import io
from contextlib import suppress
from pathlib import Path

import av
from PIL import Image, UnidentifiedImageError

from pame.dialogue import Media
from pame.errors import UserError
from pame.features.frames import STILL_FORMATS
from pame.inference.perception import frames_of

MOST_MEGABYTES = 100
THUMBNAIL = (320, 240)
# Each holds its own frames. FFmpeg also plays lists, which could name the server's files.
CLIP_FORMATS = "mov,matroska,avi,gif,mpeg,mpegts,ogg,flv,asf"


def thumbnail(path: Path) -> str:
    """As a data URL. It refuses a file that gives no picture by itself."""
    if not _is_still_or_clip(path):
        raise UserError(
            f"{path.name} is not a picture or a clip that can be read. Try JPEG, PNG, MP4 or WebM."
        )
    [frame] = frames_of(Media(path), 1)
    frame.thumbnail(THUMBNAIL)
    frame.save(encoded := io.BytesIO(), "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


def _is_still_or_clip(path: Path) -> bool:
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
