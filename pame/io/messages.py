"""Chats, as `messages`, ShareGPT or ESConv have them <-> the keys of PAME's own JSON."""

import base64
import hashlib
import mimetypes
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from pame.config import listed
from pame.errors import UserError
from pame.io.atomic import replacing
from pame.io.cache import cache_folder, sole_writer
from pame.io.json_items import fold_key
from pame.io.text import Note

USER, ASSISTANT, SYSTEM, TOOL = "user", "assistant", "system", "tool"
SEEKER, SUPPORTER = "seeker", "supporter"
_SPELLINGS = {
    USER: "human prompter",
    ASSISTANT: "gpt chatgpt bard bing bot model",
    SYSTEM: "developer",
    TOOL: "function function_call observation ipython",
    SEEKER: "speaker",
    SUPPORTER: "listener",
}
ROLES = {name: role for role, others in _SPELLINGS.items() for name in (role, *others.split())}
ROLE_KEYS = ("role", "from", "speaker")
CONTENT_KEYS = ("content", "value", "text")
FIELD_OF = {"image": "media", "video": "media", "audio": "audio"}  # by the kind of a part
WORDLESS = "..."  # the text of a message that has only a picture or a sound

NO_TOOLS = Note("calls of tools and their results are left out.")
NO_LATER_SYSTEM = Note("system messages after the first turn are left out.")
ONE_FILE = Note("a turn takes one picture or clip and one sound, so a message's further ones are left out.")

Fields = dict[str, Any]


def has_roles(turns: Sequence[Fields], is_own_key: bool) -> bool:
    """Whether they are a chat's messages. Under PAME's own key, `speaker` is always a name."""
    if "speaker" not in turns[0]:
        return any("role" in turn or "from" in turn for turn in turns)
    return not is_own_key and all(fold_key(turn.get("speaker")) in ROLES for turn in turns)


def from_messages(
    where: str, fields: Fields, messages: Sequence[Fields], ignored: set[str]
) -> list[tuple[str, Fields]]:
    """Each turn with its place. `fields` gain `system` and `replies_by`, and lose what is used."""
    turns: list[tuple[str, Fields]] = []
    prompts, emotion = [], fields.pop("emotion_type", None)
    for number, turn in enumerate(messages, start=1):
        at = f"{where}, message {number}"
        if (role := ROLES.get(fold_key(written := _pop(turn, ROLE_KEYS)))) is None:
            raise UserError(
                f"{at}: the role is {written!r:.40}. Write user, assistant or system. If roles are speakers' "
                "names, give data.columns.speaker and data.columns.text their keys, and set data.replies_by."
            )
        has_content = not turn.keys().isdisjoint(CONTENT_KEYS)
        text = "" if role == TOOL else _read_content(at, turn, fields, ignored)
        if _pop(turn, ("tool_calls", "function_call")) or role == TOOL:
            ignored.add(NO_TOOLS)
            if not text:
                continue
        if role != SYSTEM:
            name = turn.pop("name", None) if role == USER else None
            turn |= {"speaker": name if name and fold_key(name) != ASSISTANT else role, "keep_lines": True}
            if text or has_content:  # or another key may hold it
                turn["text"] = text
            turns.append((at, _with_annotation(turn, emotion if role in (SEEKER, USER) else None)))
        elif turns:
            ignored.add(NO_LATER_SYSTEM)
        else:
            prompts.append(text.strip())
    if prompt := "\n\n".join(filter(None, prompts)):
        fields["system"] = prompt
    is_support = any(turn["speaker"] in (SEEKER, SUPPORTER) for _, turn in turns)
    has_assistant = any(turn["speaker"] == ASSISTANT for _, turn in turns)
    fields["replies_by"] = SUPPORTER if is_support and not has_assistant else ASSISTANT
    return turns


def to_messages(dialogue: Fields, replies_by: str) -> Fields:
    """From PAME's own JSON. A turn's labels stay, as further keys of its message."""
    users = {turn["speaker"].casefold() for turn in dialogue["turns"]} - {replies_by.casefold()}
    messages = [{"role": SYSTEM, "content": dialogue["system"]}] if "system" in dialogue else []
    for turn in map(dict, dialogue["turns"]):
        speaker, text, _ = turn.pop("speaker"), turn.pop("text"), turn.pop("keep_lines", None)
        message = {"role": USER if speaker.casefold() in users else ASSISTANT}
        if message["role"] == USER and len(users) > 1:
            message["name"] = speaker
        parts = []
        if path := turn.pop("media", None):
            is_image = (mimetypes.guess_type(path)[0] or "").startswith("image")
            parts.append({"type": "image" if is_image else "video", "path": path})
        if path := turn.pop("audio", None):
            parts.append({"type": "audio", "path": path})
        content = [*parts, {"type": "text", "text": text}] if parts else text
        messages.append({**message, "content": content, **turn})
    return {"id": dialogue["id"], "messages": messages}


def _pop(fields: Fields, keys: Sequence[str]) -> Any:
    """The first that is filled. Parquet gives every row every key."""
    return next((fields.pop(key) for key in keys if fields.get(key) is not None), None)


def _with_annotation(turn: Fields, emotion: object) -> Fields:
    """ESConv labels a supporter's turn with a strategy, and the whole talk with the seeker's emotion."""
    if isinstance(turn.get("annotation"), Mapping):
        turn = {fold_key(key): value for key, value in turn.pop("annotation").items()} | turn
    labels = {"intent": turn.pop("strategy", None), "emotion": emotion}
    return turn | {key: value for key, value in labels.items() if turn.get(key) is None}


def _read_content(where: str, turn: Fields, dialogue: Fields, ignored: set[str]) -> str:
    """Its text. Its files go into `turn`."""
    content, texts = _pop(turn, CONTENT_KEYS), []
    for part in _parts(content, dialogue):
        if not isinstance(part, Mapping):
            raise UserError(f"{where}: its content holds {part!r:.40}. Give text in double quotes.")
        written = fold_key(part.get("type") or "text")
        kind = re.sub("^(input|output)_|_url$", "", written)
        if kind == "text":
            if not isinstance(text := part.get("text") or "", str):
                raise UserError(f"{where}: its text is {text!r:.40}. Give text in double quotes.")
            texts.append(text)
        elif kind.startswith("tool_"):
            turn["tool_calls"] = [part]
        elif kind not in FIELD_OF:
            ignored.add(Note(f"parts of the type {written[:40]!r} are left out."))
        elif (source := _source(where, part, written, kind) or _next_listed(where, dialogue, kind)) is None:
            raise UserError(f'{where}: its {kind} names no file. Write {{"type": "{kind}", "path": "FILE"}}.')
        elif turn.get(FIELD_OF[kind]) is None:
            turn[FIELD_OF[kind]] = source
        else:
            ignored.add(ONE_FILE)
    has_file = any(turn.get(field) is not None for field in FIELD_OF.values())
    return "\n".join(filter(str.strip, texts)) or WORDLESS * has_file


def _parts(content: object, dialogue: Fields) -> list[Any]:
    if not isinstance(content, str):
        parts = [content] if isinstance(content, Mapping) else listed(content)
        return [{"text": part} if isinstance(part, str) else part for part in parts]
    # Where a dialogue lists its files, a tag such as <image> stands for the next one.
    if not (kinds := [kind for kind in FIELD_OF if f"<{kind}>" in content and _listing(dialogue, kind)]):
        return [{"text": content}]
    tag = re.compile(f"<({'|'.join(kinds)})>")
    return [*({"type": kind} for kind in tag.findall(content)), {"text": tag.sub("", content)}]


def _listing(dialogue: Fields, kind: str) -> str | None:
    return next((key for key in (f"{kind}s", kind) if dialogue.get(key)), None)


def _next_listed(where: str, dialogue: Fields, kind: str) -> object:
    if (key := _listing(dialogue, kind)) is None:
        return None
    files = dialogue.pop(key)
    first, *later = files if isinstance(files, list | tuple) else [files]
    if later:
        dialogue[key] = later
    return _source(where, first, kind, kind)


def _source(where: str, value: object, written: str, kind: str) -> object:
    """A part's file, however deep an API nests it. One that lies in the part is written to the cache."""
    key = ""
    while isinstance(value, Mapping):
        keys = (written, f"{kind}_url", kind, "source", "bytes", "data", "base64", "url", "path")
        value = value.get(key := next((key for key in keys if value.get(key)), ""))
    if isinstance(value, str) and (key in ("data", "base64") or value.startswith("data:")):
        with suppress(ValueError):
            return _cached(base64.b64decode("".join(value.rpartition(",")[2].split()), validate=True), kind)
        raise UserError(f"{where}: its {kind} is not valid base64. Encode it again, or give a file's path.")
    if isinstance(value, str) and value.startswith("file://"):
        return unquote(value.removeprefix("file://"))
    return _cached(value, kind) if isinstance(value, bytes) else value


def _cached(content: bytes, kind: str) -> str:
    # A file is decoded by what it holds. The ending only tells a picture from a clip, which has sound.
    suffix = {"image": ".png", "video": ".mp4", "audio": ".wav"}[kind]
    path = cache_folder("media").absolute() / (hashlib.sha256(content).hexdigest()[:32] + suffix)
    if not path.exists():
        with sole_writer(path.parent), replacing(path) as partial:
            partial.write_bytes(content)
    return str(path)
