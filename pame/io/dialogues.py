"""Dialogues as JSON Lines, and the rules that every reader's turns and dialogues obey."""

import json
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from pame.dialogue import SIDES, Dialogue, Media, Numbers, Turn
from pame.errors import UserError
from pame.io.paths import with_home
from pame.io.stream_keys import NOT_AUDIO, NOT_FEATURES, is_blank, with_usable_streams
from pame.io.text import clean_prompt, clean_text, read_lines
from pame.io.traits import NO_AXIS, read_letters
from pame.io.vectors import from_numbers, stream_name, to_numbers

MAX_CHARACTERS = 10_000  # in a turn
MAX_TURNS = 10_000  # in a dialogue
DIALOGUE_KEYS = ("id", "turns")
TURN_KEYS = ("speaker", "text", "emotion", "media", "personality")
PART_KEYS = ("media_start", "media_end", "media_side")
AUDIO_KEYS = ("audio", "audio_start", "audio_end")
ASKED_KEYS = ("intent", "persona", "replier")
# Corpora use words near to these for other things, so such a word is not taken for a misspelling.
RARE_KEYS: dict[tuple[str, ...], tuple[str, ...]] = {
    DIALOGUE_KEYS: ("system", *ASKED_KEYS),
    TURN_KEYS: ("intent", *PART_KEYS, *AUDIO_KEYS, "features", "id"),
}
EXAMPLE = '{"turns": [{"speaker": "Ana", "text": "I got the job!"}]}'

log = logging.getLogger(__name__)


class PlacedDialogue(NamedTuple):
    dialogue: Dialogue
    places: Sequence[str]  # where each turn stands, for messages


def make_turn(where: str, speaker: str, text: str, emotion: str | None = None) -> Turn:
    """A turn with its speaker and text cleaned and checked. `where` opens any message."""
    if len(text) > MAX_CHARACTERS:
        raise UserError(
            f"{where}: the text has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}. "
            "Split it into several turns."
        )
    turn = Turn(clean_text(speaker), clean_text(text), emotion)
    if not (turn.speaker and turn.text):
        empty = "text" if turn.speaker else "speaker"
        raise UserError(f"{where}: the {empty} is missing or empty. Fill it in, or delete the turn.")
    return turn


def full_turn(where: str, fields: Mapping[str, Any], folder: Path, ignored: set[str]) -> Turn:
    """A turn from the text of each of its keys. Its media is relative to `folder`."""
    personality = read_letters(f"{where}: unknown personality", fields["personality"], ignored)
    turn = make_turn(where, fields["speaker"], fields["text"], read_label(fields["emotion"]))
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
    """With its system prompt and, if it is `asking` for a new reply, the controls of that.

    Corpora have keys of these names for other things, so a value of another shape joins `ignored`.
    """
    shapes: dict[str, tuple[type, ...]] = {"system": (str,)}
    if asking:
        shapes |= {"intent": (str, Real), "persona": (str, Mapping), "replier": (str, Real)}
    given: dict[str, Any] = {}
    for key in RARE_KEYS[DIALOGUE_KEYS]:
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
    system = clean_prompt(given.pop("system", ""))
    return replace(dialogue, system=system, asked={key: value for key, value in given.items() if value != ""})


def warn_of_ignored(source: str, ignored: set[str]) -> None:
    for note in sorted(notes := ignored & {NO_AXIS, NOT_AUDIO, NOT_FEATURES}):
        log.warning("%s: %s", source, note)
    if keys := sorted(ignored - notes):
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
    system = {"system": dialogue.system} if dialogue.system else {}
    return {"id": dialogue.id, **system, "turns": turns}


def read_json_lines(path: Path, quiet: bool = False, asking: bool = False) -> Iterator[PlacedDialogue]:
    lines = ((number, line.rstrip("\n")) for number, line in enumerate(read_lines(path), start=1))
    values = ((number, _parse(f"{path}, line {number}", line)) for number, line in lines if line.strip())
    return dialogues_from_json(str(path), "line", values, path.parent, quiet, asking)


def dialogues_from_json(
    source: str,
    unit: str,
    values: Iterable[tuple[int, object]],
    folder: Path,
    quiet: bool = False,
    asking: bool = False,
) -> Iterator[PlacedDialogue]:
    """At least one, with distinct ids. Each value has its number, which counts a `unit` of the `source`."""
    number_of: dict[str, int] = {}
    ignored: set[str] = set()
    for number, value in values:
        where = f"{source}, {unit} {number}"
        if isinstance(value, dict) and "id" not in value and "dialogue_id" in value:  # as tables call it
            value = {"id" if key == "dialogue_id" else key: item for key, item in value.items()}
        fields = _fields(where, value, DIALOGUE_KEYS, ignored)
        items = [] if fields.get("turns") is None else fields["turns"]
        if not isinstance(items, list | tuple):
            raise UserError(f"{where}: 'turns' must be a list, as in {EXAMPLE}")
        places = [f"{where}, turn {position + 1}" for position in range(len(items))]
        turns = [turn_from_json(at, item, folder, ignored) for at, item in zip(places, items, strict=True)]
        id = clean_text(_string(where, fields, "id", or_number=True)) or str(number)
        if (first := number_of.setdefault(id, number)) != number:
            raise UserError(f"{where}: {unit} {first} has the id {id!r} too. Give each dialogue its own.")
        yield PlacedDialogue(with_options(make_dialogue(where, id, turns), fields, ignored, asking), places)
    if not number_of:
        raise UserError(f"{source} is empty. Write each {unit} as one dialogue, like {EXAMPLE}")
    if not quiet:
        warn_of_ignored(source, ignored)


def _parse(where: str, line: str) -> object:
    def folded(pairs: list[tuple[str, object]]) -> dict[str, object]:
        fields: dict[str, object] = {}
        for written, value in pairs:
            key = written.strip().casefold()
            if key in fields and key in DIALOGUE_KEYS + TURN_KEYS + PART_KEYS + AUDIO_KEYS:
                raise UserError(f"{where}: the key {key!r} is given twice. Keep one.")
            fields[key] = value
        return fields

    try:
        return json.loads(line, object_pairs_hook=folded, strict=False)
    except UserError:
        raise
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise UserError(
            f"{where}: not valid JSON ({cause}). Write each dialogue whole on one line, like {EXAMPLE} "
            "or, if this is a table, end its name in .csv or .tsv."
        ) from None


def _fields(where: str, value: object, keys: tuple[str, ...], ignored: set[str]) -> dict[str, object]:
    """`value` as a JSON object. A key near to an absent one of `keys` is an error; others join `ignored`."""
    if not isinstance(value, Mapping):
        raise UserError(f"{where}: expected an object in braces. Write each dialogue like {EXAMPLE}")
    value = {str(key).strip().casefold(): item for key, item in value.items()}
    for key in value:
        if key in keys or key in RARE_KEYS[keys]:
            continue
        if meant := get_close_matches(key, [known for known in keys if known not in value], n=1, cutoff=0.75):
            raise UserError(f"{where}: unknown key {key!r}. Did you mean {meant[0]!r}?")
        ignored.add(key)
    return value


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


def turn_from_json(where: str, item: object, folder: Path, ignored: set[str]) -> Turn:
    """Unknown keys join `ignored`."""
    fields = with_usable_streams(_fields(where, item, TURN_KEYS, ignored), ignored)
    for key in ("intent", "id"):  # other corpora have these words for other things
        if isinstance(fields.get(key), list | tuple | Mapping | bool):
            ignored.add(key)
            del fields[key]
    numeric = ("speaker", "emotion", "intent", "id", "media_start", "media_end", "audio_start", "audio_end")
    keys = [key for key in (*TURN_KEYS, *RARE_KEYS[TURN_KEYS]) if key not in ("personality", "features")]
    texts = {key: _string(where, fields, key, key in numeric) for key in keys}
    given = {"personality": fields.get("personality"), "features": fields["features"]}
    return full_turn(where, texts | given, folder, ignored)
