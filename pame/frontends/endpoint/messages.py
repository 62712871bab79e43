"""A request's messages -> those that the Responder reads, which name no file but the ones written here."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pame.dialogue import AUDIO, VISION
from pame.frontends.attachments import is_clip, is_still
from pame.frontends.endpoint.errors import ApiError
from pame.frontends.endpoint.request import Message
from pame.inference.perception import UNHEARD, UNSEEN
from pame.io.messages import ASSISTANT, ROLES, SYSTEM, WORDLESS

MOST_CHARACTERS = 200_000  # all are read for the speaker's type, though the model sees only the latest
# The endings say only what a file is for. It is decoded by its content.
PICTURE, SOUND = "image_url.png", "input_audio.wav"


def read_messages(messages: Sequence[Message], streams: Sequence[str], folder: Path) -> list[dict[str, Any]]:
    """A reply perceives only the last message's picture and sound, so only those are written to `folder`."""
    if sum(len(part.text) for message in messages for part in message.content) > MOST_CHARACTERS:
        complaint = f"The messages have over {MOST_CHARACTERS:,} characters. Leave out the earliest."
        raise ApiError(complaint, code="context_length_exceeded", param="messages")
    read: list[dict[str, Any]] = []
    for index, message in enumerate(messages):
        role, param = ROLES[message.role], f"messages[{index}]"
        has_file = any(part.type != "text" for part in message.content)
        text = "\n".join(part.text for part in message.content if part.text.strip()) or WORDLESS * has_file
        if role == SYSTEM and (has_file or (read and read[-1]["role"] != SYSTEM)):
            raise _refusal(param, "A system message holds only text, and comes before all others.")
        if text or role != ASSISTANT:  # an earlier reply may well have been empty
            read.append({"role": role, "content": text} | ({"name": message.name} if message.name else {}))
    if not read or read[-1]["role"] == SYSTEM:
        raise _refusal("messages", "There is nothing to answer. Add a user's message.")
    read[-1] |= _files(messages[-1], f"messages[{len(messages) - 1}].content", streams, folder)
    return read


def _files(message: Message, param: str, streams: Sequence[str], folder: Path) -> dict[str, Path]:
    pictures = [part.image_url.content for part in message.content if part.image_url]
    sounds = [part.input_audio.content for part in message.content if part.input_audio]
    if len(pictures) > 1 or len(sounds) > 1:
        raise _refusal(param, "A message takes one picture and one recording.")
    files = {}
    if pictures:
        if VISION not in streams:
            raise _refusal(param, f"{UNSEEN} Leave out the image.")
        (path := folder / PICTURE).write_bytes(pictures[0])
        if not (is_still(path) or is_clip(path)):
            raise _refusal(param, "Its image_url is not a picture that can be read. Try JPEG, PNG or WebP.")
        files["media"] = path
    if sounds:
        if AUDIO not in streams:
            raise _refusal(param, f"{UNHEARD} Leave out the audio.")
        (path := folder / SOUND).write_bytes(sounds[0])
        if not is_clip(path):
            raise _refusal(param, "Its input_audio is not a recording that can be read. Try WAV or MP3.")
        files["audio"] = path
    return files


def _refusal(param: str, complaint: str) -> ApiError:
    return ApiError(f"{param}: {complaint}", code="invalid_value", param=param)
