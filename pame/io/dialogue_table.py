"""Dialogues as a table with one turn a row, and the choice between that and a dialogue an item."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from pame.config import ColumnsConfig, listed
from pame.dialogue import Dialogue
from pame.errors import UserError
from pame.io import json_items
from pame.io.dialogues import (
    EXAMPLE,
    SINGLE_KEYS,
    PlacedDialogue,
    dialogues_from_json,
    full_turn,
    warn_of_ignored,
)
from pame.io.grouping import PlacedTurn, group_turns, place_dialogue
from pame.io.json_items import Item, read_items
from pame.io.layouts import ID_JOINER, Layout
from pame.io.stream_keys import with_usable_streams
from pame.io.table import Row, fold_name, read_table
from pame.io.text import clean_text, without_decimals

TABLES = (".csv", ".tsv")
SUFFIXES = (*json_items.SUFFIXES, *TABLES)
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
REQUIRED = ("speaker", "text")  # besides the id
RARE = ("intent", "audio", "turn_id")
FEATURES = "features."  # opens the name of a column that holds a stream's files
CURE = "These names are set by data.columns, which a run remembers, as in data.columns.text=utterance."

log = logging.getLogger(__name__)


def refuse_workbook(path: Path) -> None:
    if path.suffix.lower() in WORKBOOKS:
        raise UserError(f"{path} is a workbook. Save it as CSV in UTF-8.")


def read_placed_dialogues(path: Path, columns: ColumnsConfig, *shards: Path) -> list[PlacedDialogue]:
    """The dialogues of the file and of the `shards` that continue it: at least one, with distinct ids."""
    return list(_read([path, *shards], columns, asking=False, quiet=False))


def stream_dialogues(
    path: Path, columns: ColumnsConfig, quiet: bool = False, replies_by: str | None = None
) -> Iterator[Dialogue]:
    """New dialogues, which may lack what the run's corpus had, such as its labels or the party that replied.

    A table is read whole, since a dialogue's rows may lie anywhere in it. `quiet` is for a second reading.
    """
    for dialogue, _ in _read([path], columns, asking=True, quiet=quiet):
        speaks = replies_by and any(
            turn.speaker.casefold() == replies_by.casefold() for turn in dialogue.turns
        )
        yield replace(dialogue, replies_by=replies_by) if speaks else dialogue


def _read(
    paths: Sequence[Path], columns: ColumnsConfig, asking: bool, quiet: bool
) -> Iterable[PlacedDialogue]:
    refuse_workbook(path := paths[0])
    names = asdict(columns)
    ids, _ = [*map(str, listed(names.pop("dialogue_id")))], names.pop("turns")
    folded = [*map(fold_name, (*ids, *names.values()))]
    # Such a column may have been chosen to hold another field.
    names = {key: name for key, name in names.items() if not (key == name in RARE and folded.count(key) > 1)}
    required = ids + [name for key, name in names.items() if key in REQUIRED or (name != key and not asking)]
    optional = [name for name in names.values() if name not in required]
    if path.suffix.lower() in TABLES:
        tables = (
            read_table(each, required, optional=optional, prefixes=(FEATURES,), cure=CURE) for each in paths
        )
        return _from_rows(path, list(chain.from_iterable(tables)), ids, names, quiet)
    items, layout = _items(paths), Layout(columns)
    first = list(islice(items, 1))
    fields = first[0].value if first and isinstance(first[0].value, Mapping) else {}
    if layout.list_key(fields) or not {*map(fold_name, fields)} & {fold_name(names["speaker"]), "speaker"}:
        return dialogues_from_json(str(path), chain(first, items), path.parent, layout, quiet, asking)
    ignored: set[str] = set()
    rows = [_as_row(item, required, optional, ignored) for item in chain(first, items)]
    if not quiet:
        warn_of_ignored(str(path), ignored)
    return _from_rows(path, rows, ids, names, quiet)


def _items(paths: Sequence[Path]) -> Iterator[Item]:
    for shard, path in enumerate(paths, start=1):
        for item in read_items(path, SINGLE_KEYS, EXAMPLE):
            yield item._replace(number=f"{shard}{ID_JOINER}{item.number}") if len(paths) > 1 else item


def _as_row(item: Item, required: Sequence[str], optional: Sequence[str], ignored: set[str]) -> Row:
    """An item that is one turn, as a data frame writes them."""
    fields = (
        {fold_name(key): item.value[key] for key in item.value} if isinstance(item.value, Mapping) else {}
    )
    if missing := [name for name in required if fold_name(name) not in fields]:
        raise UserError(
            f"{item.where}: no key {', '.join(missing)}, which each turn of a table needs. {CURE}"
        )
    names, cells = [*required, *optional, *(key for key in fields if key.startswith(FEATURES))], {}
    for name in (name for name in names if fold_name(name) in fields):
        if isinstance(value := fields[fold_name(name)], list | bytes):
            raise UserError(f"{item.where}: {name} is {value!r:.40}. Give it as text in double quotes.")
        cell = json.dumps(value, default=str) if isinstance(value, Mapping) else str(value)
        cells[name] = "" if value is None or value != value else cell.strip()
    ignored |= fields.keys() - map(fold_name, names)
    return Row(item.where, cells)


def _from_rows(
    path: Path, rows: Sequence[Row], ids: Sequence[str], columns: dict[str, str], quiet: bool
) -> list[PlacedDialogue]:
    if not rows:
        raise UserError(f"{path} has a header and no rows. Write one turn a row.")
    numbered, turns = any(columns["turn"] in row.cells for row in rows), []
    ignored: set[str] = set()
    parts_of: dict[str, list[str]] = {}
    for number, row in enumerate(rows):
        cells: dict[str, Any] = dict.fromkeys(RARE, "")
        cells |= {key: row.cells.get(name, "") for key, name in columns.items()}
        own = {
            name.removeprefix(FEATURES): row.cells[name] for name in row.cells if name.startswith(FEATURES)
        }
        cells |= {
            "features": own,
            "id": without_decimals(cells["turn_id"]),
            "speaker": without_decimals(cells["speaker"]),
        }
        cells = with_usable_streams(cells, ignored)
        if not all(parts := [without_decimals(clean_text(row.cells[name])) for name in ids]):
            raise UserError(f"{row.where}: {ids[parts.index('')]} is empty. Fill it in on every row.")
        if (other := parts_of.setdefault(id := ID_JOINER.join(parts), parts)) != parts:
            raise UserError(f"{row.where}: {parts} and {other} both give the id {id!r}. Change one of them.")
        position = row.number(columns["turn"]) if numbered else number
        turns.append(PlacedTurn(row.where, id, position, full_turn(row.where, cells, path.parent, ignored)))
    groups = group_turns(turns)
    if not quiet:
        warn_of_ignored(str(path), ignored)
    if not (numbered or quiet):
        _warn_if_scattered(groups)
    return [place_dialogue(group) for group in groups]


def _warn_if_scattered(groups: list[list[PlacedTurn]]) -> None:
    """Right for a log of overlapping chats, and wrong for joined files whose ids restart."""
    pairs = (pair for group in groups for pair in pairwise(group))
    if late := next((turn for before, turn in pairs if turn.position != before.position + 1), None):
        log.warning(
            "%s: the id %r returns after other dialogues, and its rows are joined into one. "
            "If they are separate dialogues, give each its own id.",
            late.where,
            late.dialogue,
        )
