"""A file that goes with a message. Its content and the model decide whether it is seen or heard."""

from pathlib import Path
from typing import NamedTuple, TypedDict

import av
from av.stream import Disposition

from pame.dialogue import AUDIO, VISION, Media
from pame.errors import UserError
from pame.inference.perception import UNHEARD, UNSEEN, frames_of, sound_of
from pame.inference.reply import Reply
from pame.inference.responder import Responder


class Attached(TypedDict, total=False):
    media: Path
    audio: Path


class Unperceived(UserError):
    """The model lacks the stream."""


class Tracks(NamedTuple):
    picture: bool
    sound: bool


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
