"""Any system's replies: PAME's `replies.jsonl`, other JSON, a table, or text with one reply a line."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pame.errors import MissingColumn, UserError
from pame.io import json_items
from pame.io.dialogue_table import TABLES, refuse_workbook
from pame.io.records import Records, id_in, json_records, table_records, text_in
from pame.io.table import SEPARATORS
from pame.io.text import read_text

KEYS = ("reply", "id", "reference", "context", "emotion", "personality")
EXAMPLE = '{"id": "d1:1", "reply": "Well done!", "reference": "Congratulations!"}'
_JSON_OR_HEADER = re.compile(rf'\s*(\[\s*)?{{\s*"|(.*[{SEPARATORS}])?"?reply"?\s*([{SEPARATORS}]|$)', re.I)
_LABELLED = re.compile(r"\s*[^\W\d]\w*( \w+)? ?:")
CURE = "If another column or key holds the replies, name it to `pame score` or `report` as --reply-column."
_NO_REPLY = f'there is no `reply`. Write it like {EXAMPLE}, or "" if empty. {CURE}'
IDS_NAMED = 5  # in a message

Context = tuple[tuple[str, str], ...]  # each turn's speaker, which may be empty, and text

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SystemReply:
    where: str  # file and line, for messages
    id: str  # without one in the file, its number among the replies, from 1
    text: str  # on one line; empty if the system said nothing
    reference: str | None = None
    context: Context = ()
    emotion: str | None = None
    personality: str | None = None
    verbatim: str = field(default="", compare=False)  # the text before repair, whose words `evaluate` counts
    has_id: bool = field(default=True, compare=False)  # in the file
    cut_off: bool = field(default=False, compare=False)  # at the limit on length


def read_replies(path: Path, names: Mapping[str, str] | None = None) -> list[SystemReply]:
    """At least one, with distinct ids. `names` has the key of each field that the file calls otherwise."""
    rows = list(_rows(path, names or {}))
    if not rows:
        raise UserError(f"{path} has no replies. Write one a line, such as {EXAMPLE}")
    if not any("reply" in fields for _, fields in rows):
        raise MissingColumn(f"{rows[0][0]}: {_NO_REPLY}")
    ids = [id_in(where, fields) for where, fields in rows]
    if any(ids) and not all(ids):
        raise UserError(f"{rows[ids.index('')][0]}: there is no id, though other replies have one. Add it.")
    replies: dict[str, SystemReply] = {}
    for number, (id, (where, fields)) in enumerate(zip(ids, rows, strict=True), start=1):
        reply = _reply(where, id or str(number), fields, has_id=bool(id))
        if (first := replies.setdefault(reply.id, reply)) is not reply:
            raise UserError(f"{where}: the id {reply.id!r} is also that of {first.where}. Give each its own.")
    if ignored := {key for _, fields in rows for key in fields}.difference(
        KEYS, ("cut_off", "controls", "crisis")
    ):
        log.warning("%s: ignoring the unknown keys %s.", path, ", ".join(map(repr, sorted(ignored))))
    return list(replies.values())


def some_ids(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - IDS_NAMED:,} more" if len(ids) > IDS_NAMED else ""
    return ", ".join(map(repr, ids[:IDS_NAMED])) + more


def _rows(path: Path, names: Mapping[str, str]) -> Records:
    suffix = path.suffix.lower()
    refuse_workbook(path)
    names = {key: json_items.fold_key(name) for key, name in names.items()}
    if suffix in TABLES:
        needed = [*({"reply": "reply"} | names).values()]
        others = [key for key in KEYS if key not in (*names, *needed)]
        return _renamed(table_records(path, needed, others, CURE), names)
    if suffix in json_items.SUFFIXES:
        return _renamed(json_records(path, (*KEYS, *names.values()), EXAMPLE), names)
    if suffix != ".txt":
        raise UserError(f"{path}: name it .jsonl, .parquet, .csv, .tsv or .txt, to say what it holds.")
    if names:
        raise MissingColumn(f"{path} is plain text, with no columns. Leave out --{min(names)}-column.")
    return _lines(path)


def _renamed(records: Records, names: Mapping[str, str]) -> Records:
    rows = list(records)
    absent = [key for key in names if not any(names[key] in fields for _, fields in rows)]
    for where, fields in rows:
        if missing := absent or [key for key in names if names[key] not in fields]:
            fault = MissingColumn if absent else UserError
            raise fault(f"{where}: there is no `{names[missing[0]]}`, which --{missing[0]}-column names.")
        others = {key: value for key, value in fields.items() if key not in names.values()}
        yield where, others | {key: fields[name] for key, name in names.items()}


def _lines(path: Path) -> Records:
    lines = text.split("\n") if (text := read_text(path).rstrip()) else []
    if len(labelled := [*filter(_LABELLED.match, lines)]) > len(lines) / 2:
        log.warning(
            "Warning: %s looks like a log, as most lines open with a label (%r). Each line counts as a "
            "reply, label and all, so keep only the replies' text.",
            path,
            labelled[0][:40],
        )
    for number, line in enumerate(lines, start=1):
        where = f"{path}, line {number}"
        if not line.strip():
            raise UserError(f"{where} is empty. Delete it or, if a reply is empty, use JSON Lines: {EXAMPLE}")
        if number == 1 and _JSON_OR_HEADER.match(line):
            raise UserError(f"{where} is JSON or a header, not a reply. Name the file .jsonl, .csv or .tsv.")
        yield where, {"reply": line}


def _reply(where: str, id: str, fields: Mapping[str, Any], has_id: bool) -> SystemReply:
    if fields.get("reply") is None:
        raise UserError(f"{where}: {_NO_REPLY}")
    text, reference, emotion, personality = (
        text_in(where, key, fields.get(key)) for key in ("reply", "reference", "emotion", "personality")
    )
    return SystemReply(
        where,
        id,
        text,
        reference or None,
        _context(where, fields.get("context") or []),
        emotion or None,
        personality.upper() or None,
        str(fields["reply"]),
        has_id,
        fields.get("cut_off") is True,
    )


def _context(where: str, turns: object) -> Context:
    """Text with a turn on each line, or a list of texts or of objects with `speaker` and `text`."""
    if isinstance(turns, str):
        turns = [line for line in turns.split("\n") if line.strip()]
    if not isinstance(turns, list):
        raise UserError(f"{where}: `context` is neither text nor a list of turns.")
    context = []
    for turn in turns:
        fields = turn if isinstance(turn, dict) else {"text": turn}
        speaker, text = (text_in(where, f"context's {key}", fields.get(key)) for key in ("speaker", "text"))
        if not text:
            raise UserError(f'{where}: a turn of `context` has no text. Write it like {{"text": "Hello."}}')
        context.append((speaker, text))
    return tuple(context)
