"""Sentences to rewrite, and their rewrites: JSON Lines, a table, or text with one sentence a line."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pame.errors import UserError
from pame.io.dialogue_table import TABLES, refuse_workbook
from pame.io.records import id_in, json_records, numbered_lines, table_records, text_in, verbatim_in
from pame.io.table import SEPARATORS, columns_among
from pame.io.text import read_text
from pame.sentence_models.acts import known_act

TEXT_COLUMNS = ("source", "text", "sentence", "utterance", "reply")
FURTHER = ("id", "conversation", "conversation_id", "act")
WRITTEN = ("status", "method", "reason")  # by `pame rewrite`, beside the rewrite
MOST_ROWS = 20_000
EXAMPLE = '{"source": "Your parcel is late."}'
PAIR_EXAMPLE = '{"source": "It is late.", "rewrite": "I am sorry that it is late."}'
_JSON_OR_HEADER = re.compile(
    rf'\s*(\[\s*)?{{\s*"|(\w*[{SEPARATORS}])*"?({"|".join(TEXT_COLUMNS)})"?([{SEPARATORS}]\w+)*\s*$', re.I
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    where: str  # file and line, for messages
    text: str  # as it was written
    id: str = ""
    conversation: str = ""
    act: str | None = None
    rewrite: str = ""  # empty if there is none
    status: str = ""


def read_sources(path: Path, column: str | None = None) -> list[Source]:
    """The text is in `column`, or else in the only one of TEXT_COLUMNS that the file has."""
    refuse_workbook(path)
    if path.suffix.lower() in TABLES:
        name = column or _text_column(path, columns_among(path, TEXT_COLUMNS))
        return _sources(path, list(table_records(path, [name], FURTHER)), name)
    if path.suffix.lower() in (".jsonl", ".json"):
        records = list(json_records(path, FURTHER, EXAMPLE))
        keys = {key for _, fields in records for key in fields} or {"source"}
        found = [name for name in TEXT_COLUMNS if name in keys]
        name = column.strip().casefold() if column else _text_column(path, found)
        if ignored := keys.difference(FURTHER, [name]):
            log.warning("%s: ignoring the keys %s.", path, ", ".join(map(repr, sorted(ignored))))
        return _sources(path, records, name)
    if column:
        raise UserError(f"--column is for a .csv, .tsv or .jsonl file, and {path} is read as plain text.")
    lines = [(where, line.strip()) for where, line in numbered_lines(path, read_text(path)).items()]
    if lines and _JSON_OR_HEADER.match(lines[0][1][:200]):
        raise UserError(f"{lines[0][0]} is JSON or a header, not a sentence. Name the file .jsonl or .csv.")
    return _sources(path, [(where, {"source": line}) for where, line in lines], "source")


def read_pairs(path: Path) -> list[Source]:
    refuse_workbook(path)
    needed, further = ("source", "rewrite"), (*FURTHER, *WRITTEN)
    if path.suffix.lower() in TABLES:
        records = list(table_records(path, needed, further))
    else:
        records = list(json_records(path, (*needed, *further), PAIR_EXAMPLE))
    for where, fields in records:
        if "rewrite" not in fields:
            raise UserError(f"{where}: there is no `rewrite`. Write it like {PAIR_EXAMPLE}")
        for key in needed:
            text_in(where, key, fields.get(key))
    return _sources(path, records, "source")


def _text_column(path: Path, found: Sequence[str]) -> str:
    if len(found) == 1:
        log.info("%s: reading the sentences in `%s`.", path, found[0])
        return found[0]
    cause = f"has both {found[0]} and {found[1]}" if found else f"has none of {', '.join(TEXT_COLUMNS)}"
    raise UserError(f"{path} {cause}. Name the column with the sentences as --column, in a header row.")


def _sources(path: Path, records: Sequence[tuple[str, Mapping[str, Any]]], name: str) -> list[Source]:
    if not records:
        raise UserError(f"{path} has no sentences.")
    if len(records) > MOST_ROWS:
        raise UserError(f"{path} has {len(records):,} rows, over the limit of {MOST_ROWS:,}. Split it.")
    return [_source(where, fields, name) for where, fields in records]


def _source(where: str, fields: Mapping[str, Any], name: str) -> Source:
    if name not in fields:
        raise UserError(f"{where}: there is no `{name}`. Give every row the same keys.")
    act = text_in(where, "act", fields.get("act"))
    return Source(
        where,
        verbatim_in(where, name, fields[name]),
        id_in(where, fields),
        id_in(where, fields, "conversation") or id_in(where, fields, "conversation_id"),
        known_act(where, act) if act else None,
        verbatim_in(where, "rewrite", fields.get("rewrite")),
        text_in(where, "status", fields.get("status")).lower(),
    )
