"""Flat records, as JSON objects or a table's rows, and the text in their fields."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pame.errors import UserError
from pame.io.dialogues import MAX_CHARACTERS
from pame.io.json_items import read_items
from pame.io.table import read_table
from pame.io.text import clean_text, without_decimals

Records = Iterator[tuple[str, Mapping[str, Any]]]  # each with its file and line


def numbered_lines(file: object, text: str) -> dict[str, str]:
    """Those that are not blank, by their file and line."""
    return {f"{file}, line {n}": line for n, line in enumerate(text.split("\n"), start=1) if line.strip()}


def table_records(path: Path, columns: Sequence[str], optional: Sequence[str], cure: str = "") -> Records:
    return ((row.where, row.cells) for row in read_table(path, columns, optional=optional, cure=cure))


def json_records(path: Path, keys: Sequence[str], example: str) -> Records:
    """With lower-case keys, of which none of `keys` comes twice."""
    for where, _, item in read_items(path, keys, example):
        if not isinstance(item, dict):
            raise UserError(f"{where}: expected an object in braces, like {example}")
        yield (
            where,
            {key: value if value == value else "" for key, value in item.items()},
        )  # NaN is an empty cell


def verbatim_in(where: str, key: str, value: object) -> str:
    if isinstance(value, list | dict | bool):
        raise UserError(f"{where}: `{key}` is not text. Give one text in double quotes.")
    return "" if value is None or value != value else str(value)


def text_in(where: str, key: str, value: object) -> str:
    if len(text := verbatim_in(where, key, value)) > MAX_CHARACTERS:
        raise UserError(
            f"{where}: `{key}` has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}. Cut it."
        )
    return clean_text(text)


def id_in(where: str, fields: Mapping[str, Any], key: str = "id") -> str:
    return without_decimals(text_in(where, key, fields.get(key)))
