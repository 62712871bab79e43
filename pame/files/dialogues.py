"""Dialogues as JSON Lines, and the rules that every reader's turns and dialogues obey."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pame.dialogue import TYPES, Dialogue, Turn
from pame.errors import UserError
from pame.files.text import clean_text, read_text

MAX_CHARACTERS = 10_000  # in a turn
MAX_TURNS = 10_000  # in a dialogue
DIALOGUE_KEYS = ("id", "turns")
TURN_KEYS = ("speaker", "text", "emotion", "media", "personality")
EXAMPLE = '{"turns": [{"speaker": "Ana", "text": "I got the job!"}]}'

log = logging.getLogger(__name__)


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
    """What `read_dialogues` reads back as the same dialogue."""
    turns = [
        {key: str(value) for key in TURN_KEYS if (value := getattr(turn, key)) is not None}
        for turn in dialogue.turns
    ]
    return {"id": dialogue.id, "turns": turns}


def read_dialogues(path: Path) -> list[Dialogue]:
    """The file's dialogues: at least one, with distinct ids."""
    return list(read_dialogues_by_line(path).values())


def read_dialogues_by_line(path: Path) -> dict[int, Dialogue]:
    dialogues: dict[int, Dialogue] = {}
    line_of: dict[str, int] = {}
    ignored: set[str] = set()
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        fields = _fields(where, _parse(where, line), DIALOGUE_KEYS, ignored)
        items = fields.get("turns") or []
        if not isinstance(items, list):
            raise UserError(f"{where}: 'turns' must be a list, as in {EXAMPLE}")
        turns = [_turn(f"{where}, turn {n}", item, path.parent, ignored) for n, item in enumerate(items, 1)]
        id = clean_text(_string(where, fields, "id", or_number=True)) or str(number)
        if line_of.setdefault(id, number) != number:
            raise UserError(f"{where}: line {line_of[id]} has the id {id!r} too. Give each dialogue its own.")
        dialogues[number] = make_dialogue(where, id, turns)
    if not dialogues:
        raise UserError(f"{path} is empty. Write one dialogue a line, like {EXAMPLE}")
    if ignored:
        log.warning("%s: ignoring the unknown keys %s.", path, ", ".join(map(repr, sorted(ignored))))
    return dialogues


def _parse(where: str, line: str) -> object:
    def folded(pairs: list[tuple[str, object]]) -> dict[str, object]:
        fields: dict[str, object] = {}
        for written, value in pairs:
            key = written.strip().casefold()
            if key in fields and key in DIALOGUE_KEYS + TURN_KEYS:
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
            f"{where}: not valid JSON ({cause}). Write each dialogue whole on one line, like {EXAMPLE}"
        ) from None


def _fields(where: str, value: object, keys: Sequence[str], ignored: set[str]) -> dict[str, object]:
    """`value` as a JSON object. A key near to an absent one of `keys` is an error; others join `ignored`."""
    if not isinstance(value, dict):
        raise UserError(f"{where}: expected an object in braces. Write one dialogue a line, like {EXAMPLE}")
    for key in value:
        if key in keys:
            continue
        if meant := get_close_matches(key, [known for known in keys if known not in value], n=1, cutoff=0.75):
            raise UserError(f"{where}: unknown key {key!r}. Did you mean {meant[0]!r}?")
        ignored.add(key)
    return value


def _string(where: str, fields: dict[str, object], key: str, or_number: bool = False) -> str:
    """The key's value as text, empty if it is absent or null."""
    value = fields.get(key)
    if value is None or isinstance(value, str):
        return value or ""
    if or_number and type(value) in (int, float) and value == value:  # NaN is a data frame's empty cell
        return str(value).removesuffix(".0")
    raise UserError(f"{where}: {key!r} is {json.dumps(value)[:40]}. Give it as text in double quotes.")


def _turn(where: str, item: object, folder: Path, ignored: set[str]) -> Turn:
    fields = _fields(where, item, TURN_KEYS, ignored)
    speaker = _string(where, fields, "speaker", or_number=True)
    text, emotion, media, personality = (_string(where, fields, key) for key in TURN_KEYS[1:])
    personality = personality.strip().upper()
    if personality and personality not in TYPES:
        raise UserError(f"{where}: unknown personality {personality!r}. Choose from: {', '.join(TYPES)}.")
    turn = make_turn(where, speaker, text, clean_text(emotion).lower() or None)
    media = media.strip().replace("\\", "/")
    return replace(turn, media=folder.absolute() / media if media else None, personality=personality or None)
