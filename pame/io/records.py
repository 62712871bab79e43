"""Flat records, as JSON objects or a table's rows, and the text in their fields."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pame.errors import UserError
from pame.io.dialogues import MAX_CHARACTERS
from pame.io.table import read_table
from pame.io.text import clean_text, read_text

Records = Iterator[tuple[str, Mapping[str, Any]]]  # each with its file and line


def numbered_lines(file: object, text: str) -> dict[str, str]:
    """Those that are not blank, by their file and line."""
    return {f"{file}, line {n}": line for n, line in enumerate(text.split("\n"), start=1) if line.strip()}


def table_records(path: Path, columns: Sequence[str], optional: Sequence[str]) -> Records:
    return ((row.where, row.cells) for row in read_table(path, columns, optional=optional))


def json_records(path: Path, keys: Sequence[str], example: str) -> Records:
    """With lower-case keys. One that is near to an absent one of `keys` is an error."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        listed = _parse(str(path), text, keys, example)
        items = {f"{path}, item {n}": item for n, item in enumerate(listed, start=1)}
    else:
        lines = numbered_lines(path, text)
        items = {where: _parse(where, line, keys, example) for where, line in lines.items()}
    for where, item in items.items():
        if not isinstance(item, dict):
            raise UserError(f"{where}: expected an object in braces, like {example}")
        for key in (key for key in item if key not in keys):
            if meant := get_close_matches(key, [name for name in keys if name not in item], n=1, cutoff=0.85):
                raise UserError(f"{where}: unknown key {key!r}. Call it {meant[0]}, or something unlike it.")
        yield where, item


def verbatim_in(where: str, key: str, value: object) -> str:
    if isinstance(value, list | dict | bool):
        raise UserError(f"{where}: `{key}` is not text. Give one text in double quotes.")
    return "" if value is None else str(value)


def text_in(where: str, key: str, value: object) -> str:
    if len(text := verbatim_in(where, key, value)) > MAX_CHARACTERS:
        raise UserError(
            f"{where}: `{key}` has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}. Cut it."
        )
    return clean_text(text)


def id_in(where: str, fields: Mapping[str, Any], key: str = "id") -> str:
    return re.sub(r"^(\d+)\.0$", r"\1", text_in(where, key, fields.get(key)))  # a data frame's 3.0


def _parse(where: str, text: str, known: Sequence[str], example: str) -> Any:
    def folded(pairs: list[tuple[str, object]]) -> dict[str, object]:
        keys = [key.strip().casefold() for key, _ in pairs]
        if twice := [key for key in known if keys.count(key) > 1]:
            raise UserError(f"{where}: the key {twice[0]!r} is given twice. Keep one.")
        return {key: value for key, (_, value) in zip(keys, pairs, strict=True)}

    try:
        # NaN is a data frame's empty cell.
        return json.loads(text, object_pairs_hook=folded, parse_constant=lambda _: "", strict=False)
    except UserError:
        raise
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and "\n" in text:
            where += f", line {error.lineno}"
        raise UserError(f"{where}: not valid JSON. Write each whole on one line, like {example}") from None
