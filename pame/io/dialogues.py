"""Dialogues as JSON, and the rules that every reader's turns and dialogues obey."""

import json
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from difflib import get_close_matches
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from pame.dialogue import SIDES, Dialogue, Media, Numbers, Turn
from pame.errors import UserError
from pame.io.disk_dict import DiskDict
from pame.io.json_items import Item, read_line_items
from pame.io.layouts import LIST_KEYS, Layout
from pame.io.messages import CONTENT_KEYS, ROLE_KEYS
from pame.io.paths import with_home
from pame.io.stream_keys import is_blank, with_usable_streams
from pame.io.text import Note, clean_lines, clean_prompt, clean_text, one_line
from pame.io.traits import read_letters
from pame.io.vectors import from_numbers, stream_name, to_numbers

MAX_CHARACTERS = 10_000  # in a turn
MAX_TURNS = 10_000  # in a dialogue
TURN_KEYS = ("speaker", "text", "emotion", "media", "personality")
PART_KEYS = ("media_start", "media_end", "media_side")
AUDIO_KEYS = ("audio", "audio_start", "audio_end")
ASKED_KEYS = ("intent", "persona", "replier")
DIALOGUE_KEYS = ("id", "system", "replies_by", *ASKED_KEYS)
TEXT_KEYS = ("speaker", "text", "emotion", "media", "intent", *PART_KEYS, *AUDIO_KEYS, "id")  # of a turn
SINGLE_KEYS = frozenset(("id", *LIST_KEYS, *TURN_KEYS, *PART_KEYS, *AUDIO_KEYS, *ROLE_KEYS, *CONTENT_KEYS))
EXAMPLE = '{"turns": [{"speaker": "Ana", "text": "I got the job!"}]}'

log = logging.getLogger(__name__)


class PlacedDialogue(NamedTuple):
    dialogue: Dialogue
    places: Sequence[str]  # where each turn stands, for messages


def make_turn(
    where: str, speaker: str, text: str, emotion: str | None = None, keep_lines: bool = False
) -> Turn:
    """A turn with its speaker and text cleaned and checked. `where` opens any message."""
    if len(text) > MAX_CHARACTERS:
        raise UserError(
            f"{where}: the text has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}. "
            "Split it into several turns."
        )
    turn = Turn(clean_text(speaker), (clean_lines if keep_lines else clean_text)(text), emotion)
    if not (turn.speaker and turn.text):
        empty = "text" if turn.speaker else "speaker"
        raise UserError(f"{where}: the {empty} is missing or empty. Fill it in, or delete the turn.")
    return turn


def full_turn(where: str, fields: Mapping[str, Any], folder: Path, ignored: set[str]) -> Turn:
    """A turn from the text of each of its keys. Its media is relative to `folder`."""
    personality = read_letters(f"{where}: unknown personality", fields["personality"], ignored)
    keep_lines = fields.get("keep_lines") is True
    turn = make_turn(where, fields["speaker"], fields["text"], read_label(fields["emotion"]), keep_lines)
    return replace(
        turn,
        media=_media(where, fields, folder, "media"),
        personality=personality,
        intent=read_label(fields["intent"]),
        audio=_media(where, fields, folder, "audio"),
        features=_features(where, fields["features"], folder),
        id=clean_text(fields["id"]) or None,
    )


def read_label(text: str) -> str | None:
    return re.sub(r"^(-?\d+)\.0$", r"\1", clean_text(text).lower()) or None  # a data frame's 3.0


def read_name(value: object) -> str:
    """A speaker's, as a turn's is read. Empty if `value` cannot be one."""
    if isinstance(value, Real) and not isinstance(value, bool) and value == value:
        return str(value).removesuffix(".0")
    return clean_text(value) if isinstance(value, str) else ""


def with_options(
    dialogue: Dialogue, fields: Mapping[str, object], ignored: set[str], asking: bool
) -> Dialogue:
    """With its system prompt, its `replies_by` and, if it is `asking` for a new reply, its controls.

    Corpora have keys of these names for other things, so a value of another shape joins `ignored`.
    """
    shapes: dict[str, tuple[type, ...]] = {"system": (str,), "replies_by": (str, Real)}
    if asking:
        shapes |= {"intent": (str, Real), "persona": (str, Mapping), "replier": (str, Real)}
    given: dict[str, Any] = {}
    ignored |= {key for key in fields.keys() - DIALOGUE_KEYS if fields[key] is not None}
    for key in DIALOGUE_KEYS[1:]:
        if is_blank(value := fields.get(key)):
            continue
        if isinstance(value, shapes.get(key, ())) and not isinstance(value, bool):
            given[key] = value
        else:
            ignored.add(key)
    if "replier" in given:
        given["replier"] = read_name(given["replier"])
    if "persona" in given:
        with suppress(UserError):  # whether it is a mistake depends on the model
            given["persona"] = read_letters("", given["persona"], ignored) or ""
    system, replies_by = clean_prompt(given.pop("system", "")), read_name(given.pop("replies_by", "")) or None
    asked = {key: value for key, value in given.items() if value != ""}
    return replace(dialogue, system=system, asked=asked, replies_by=replies_by)


def warn_of_ignored(source: str, ignored: set[str]) -> None:
    for note in (notes := sorted(item for item in ignored if isinstance(item, Note))):
        log.warning("%s: %s", source, note)
    if keys := sorted(ignored.difference(notes)):
        log.warning("%s: ignoring the unknown keys %s.", source, ", ".join(map(repr, keys)))


def _file(where: str, key: str, path: str, folder: Path) -> Path:
    if "://" in path or "\0" in path:
        raise UserError(f"{where}: {key} is {path[:60]!r}. Give the path of a file; PAME fetches no media.")
    file = Path(path.strip().replace("\\", "/"))
    return folder.absolute() / (with_home(file) if file.parts[:1] == ("~",) else file)


def _features(where: str, given: Mapping[object, object], folder: Path) -> dict[str, Path | Numbers]:
    features: dict[str, Path | Numbers] = {}
    for written, value in given.items():
        key = f"features.{(name := stream_name(where, written))}"
        if isinstance(value, str | os.PathLike):
            features[name] = _file(where, key, str(value), folder)
        else:
            features[name] = to_numbers(f"{where}, {key}", value)
    return features


def _media(where: str, fields: Mapping[str, str], folder: Path, key: str) -> Media | None:
    start, end, side = (fields.get(f"{key}_{part}", "").strip().lower() for part in ("start", "end", "side"))
    if not fields[key].strip():
        return None
    file = _file(where, key, fields[key], folder)
    if side and side not in SIDES:
        raise UserError(f"{where}: media_side is {side[:40]!r}. Write left or right, or leave it out.")
    span = None
    if start or end:
        try:
            span = float(start.replace(",", ".")), float(end.replace(",", "."))
        except ValueError:
            span = math.nan, math.nan
        if not 0 <= span[0] < span[1] < math.inf:
            raise UserError(
                f"{where}: {key}_start is {start[:40]!r} and {key}_end is {end[:40]!r}. "
                "Give both in seconds, such as 6.5 and 9, with the start first."
            )
    return Media(file, span, side or None)


def make_dialogue(where: str, id: str, turns: Sequence[Turn]) -> Dialogue:
    """A dialogue of checked length, in which names that differ only in letter case are one speaker."""
    if not turns:
        raise UserError(f"{where}: the dialogue has no turns. Write it like {EXAMPLE}")
    if len(turns) > MAX_TURNS:
        raise UserError(
            f"{where}: the dialogue has {len(turns):,} turns, over the limit of {MAX_TURNS:,}. "
            "Split it into several dialogues."
        )
    spellings = {turn.speaker.casefold(): turn.speaker for turn in reversed(turns)}
    return Dialogue(id, tuple(replace(turn, speaker=spellings[turn.speaker.casefold()]) for turn in turns))


def dialogue_to_json(dialogue: Dialogue) -> dict[str, Any]:
    """What `read_json_lines` reads back as the same dialogue of a corpus."""
    turns = []
    for turn in dialogue.turns:
        fields = {key: getattr(turn, key) for key in ("id", *TURN_KEYS, "intent")}
        fields["keep_lines"] = turn.text != one_line(turn.text) or None
        if media := turn.media:
            fields["media"] = str(media.path)
            fields |= zip(PART_KEYS, (*(media.span or (None, None)), media.side), strict=True)
        if audio := turn.audio:
            fields |= zip(AUDIO_KEYS, (str(audio.path), *(audio.span or (None, None))), strict=True)
        fields["features"] = {
            name: str(source) if isinstance(source, Path) else from_numbers(source).tolist()
            for name, source in turn.features.items()
        } or None
        turns.append({key: value for key, value in fields.items() if value is not None})
    options = {key: value for key in ("system", "replies_by") if (value := getattr(dialogue, key))}
    return {"id": dialogue.id, **options, "turns": turns}


def read_json_lines(path: Path) -> Iterator[PlacedDialogue]:
    return dialogues_from_json(str(path), read_line_items(path, SINGLE_KEYS, EXAMPLE), path.parent, Layout())


def dialogues_from_json(
    source: str,
    items: Iterable[Item],
    folder: Path,
    layout: Layout,
    quiet: bool = False,
    asking: bool = False,
) -> Iterator[PlacedDialogue]:
    """At least one, with distinct ids."""
    ignored: set[str] = set()
    id = None
    with closing(DiskDict()) as seen:
        for where, number, value in items:
            fields, placed = layout.read(where, value, ignored)
            if not placed:
                _refuse_misnamed(where, "turns", fields.keys() - {"turns", *LIST_KEYS, *DIALOGUE_KEYS})
            turns = [turn_from_json(at, turn, folder, ignored) for at, turn in placed]
            id = clean_text(_string(where, fields, "id", or_number=True)) or number
            if first := seen.get(id):
                first = os.fsdecode(first).removeprefix(f"{source}, ")
                raise UserError(f"{where}: {first} has the id {id!r} too. Give each dialogue its own.")
            seen[id] = os.fsencode(where)
            dialogue = with_options(make_dialogue(where, id, turns), fields, ignored, asking)
            yield PlacedDialogue(dialogue, [at for at, _ in placed])
    if id is None:
        raise UserError(f"{source} is empty. Write each dialogue like {EXAMPLE}")
    if not quiet:
        warn_of_ignored(source, ignored)


def _refuse_misnamed(where: str, missing: str, unknown: set[str]) -> None:
    """A key that is needed is not there. If others are, one of them may hold it."""
    cure = f"If another key holds it, name that as data.columns.{missing}."
    if near := get_close_matches(missing, unknown, n=1, cutoff=0.75):
        raise UserError(f"{where}: unknown key {near[0]!r}. Did you mean {missing!r}? {cure}")
    if unknown:
        raise UserError(
            f"{where}: it has no {missing}, but {', '.join(map(repr, sorted(unknown))):.200}. {cure}"
        )


def _string(where: str, fields: dict[str, object], key: str, or_number: bool = False) -> str:
    """The key's value as text, empty if it is absent or null."""
    value = fields.get(key)
    if value is None or (isinstance(value, Real) and value != value):  # NaN is a data frame's empty cell
        return ""
    if isinstance(value, str | os.PathLike):
        return str(value)
    if or_number and isinstance(value, Real) and not isinstance(value, bool):
        return str(value).removesuffix(".0")
    raise UserError(
        f"{where}: {key!r} is {json.dumps(value, default=repr)[:40]}. Give it as text in double quotes."
    )


def turn_from_json(where: str, fields: dict[str, Any], folder: Path, ignored: set[str]) -> Turn:
    """From fields that a `Layout` has read. Unknown keys join `ignored`."""
    fields = with_usable_streams(fields, ignored)
    unknown = fields.keys() - (*TEXT_KEYS, "personality", "features", "keep_lines")
    ignored |= (unknown := {key for key in unknown if fields[key] is not None})
    for key in ("speaker", "text"):
        if key not in fields:
            _refuse_misnamed(where, key, unknown)
    for key in ("intent", "id"):  # other corpora have these words for other things
        if isinstance(fields.get(key), list | tuple | Mapping | bool):
            ignored.add(key)
            del fields[key]
    numeric = ("speaker", "emotion", "intent", "id", "media_start", "media_end", "audio_start", "audio_end")
    texts = {key: _string(where, fields, key, key in numeric) if key in fields else "" for key in TEXT_KEYS}
    given = {
        "personality": fields.get("personality"),
        "features": fields["features"],
        "keep_lines": fields.get("keep_lines"),
    }
    return full_turn(where, texts | given, folder, ignored)
