"""A file that goes with a message. Its content and the model decide whether it is seen or heard."""

from pathlib import Path
from typing import NamedTuple, TypedDict

import av
from av.stream import Disposition
from PIL import Image, UnidentifiedImageError

from pame.dialogue import AUDIO, VISION, Media
from pame.errors import UserError
from pame.features.frames import STILL_FORMATS
from pame.inference.perception import UNHEARD, UNSEEN, frames_of, sound_of
from pame.inference.reply import Reply
from pame.inference.responder import Responder

# Each holds its own frames or sound. FFmpeg also plays lists, which could name the server's files.
CLIP_FORMATS = "mov,matroska,avi,gif,mpeg,mpegts,ogg,flv,asf,wav,mp3,flac,aac,aiff,caf,amr"


class Attached(TypedDict, total=False):
    media: Path
    audio: Path


class Unperceived(UserError):
    """The model lacks the stream."""


class Tracks(NamedTuple):
    picture: bool
    sound: bool


def is_still(path: Path) -> bool:
    try:
        Image.open(path, formats=STILL_FORMATS).close()
    except UnidentifiedImageError:
        return False
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        pass  # it is one, and reading it will say what is wrong
    return True


def is_clip(path: Path) -> bool:
    """Or a recording. Of a stranger's files, FFmpeg may read only those."""
    options = {"format_whitelist": CLIP_FORMATS}
    try:
        av.open(str(path), container_options=options, metadata_errors="ignore").close()
    except av.FFmpegError:
        return False
    return True


def tracks_of(path: Path) -> Tracks:
    """Neither, if FFmpeg cannot tell. A recording's cover is no picture."""
    try:
        with av.open(str(path.absolute()), metadata_errors="ignore") as container:
            videos, sounds = container.streams.video, container.streams.audio
            return Tracks(any(not v.disposition & Disposition.attached_pic for v in videos), bool(sounds))
    except (av.FFmpegError, OSError, ValueError):
        return Tracks(False, False)


def attachment(responder: Responder, path: Path) -> Attached:
    """It is read now, so that a bad file is refused before a message is spent on it."""
    picture, sound = tracks_of(path)
    if responder.sees_pictures and (picture or not sound):
        frames_of(Media(path), 1)
        return {"media": path}
    if AUDIO in responder.streams and (sound or not picture):
        sound_of(Media(path))
        return {"audio": path}
    raise Unperceived(UNSEEN if picture or not sound else UNHEARD)


def perceived(reply: Reply) -> list[str]:
    """Its streams, in a user's words."""
    return [{VISION: "picture", AUDIO: "voice"}.get(name, name) for name in reply.streams]
