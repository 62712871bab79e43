"""Dialogues as a table with one turn a row, and the choice between that and JSON Lines."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from pame.config import ColumnsConfig
from pame.dialogue import Dialogue
from pame.errors import UserError
from pame.io.dialogues import PlacedDialogue, full_turn, read_json_lines, warn_of_ignored
from pame.io.grouping import PlacedTurn, group_turns, place_dialogue
from pame.io.stream_keys import with_usable_streams
from pame.io.table import fold_name, read_table
from pame.io.text import clean_text

TABLES = (".csv", ".tsv")
SUFFIXES = (".jsonl", *TABLES)
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
REQUIRED = ("dialogue_id", "speaker", "text")
RARE = ("intent", "audio", "turn_id")
FEATURES = "features."  # opens the name of a column that holds a stream's files

log = logging.getLogger(__name__)


def refuse_workbook(path: Path) -> None:
    if path.suffix.lower() in WORKBOOKS:
        raise UserError(f"{path} is a workbook. Save it as CSV in UTF-8.")


def read_placed_dialogues(path: Path, columns: ColumnsConfig) -> list[PlacedDialogue]:
    """The file's dialogues: at least one, with distinct ids."""
    refuse_workbook(path)
    is_table = path.suffix.lower() in TABLES
    return _read_rows(path, asdict(columns), all_named=True) if is_table else list(read_json_lines(path))


def stream_dialogues(path: Path, columns: ColumnsConfig, quiet: bool = False) -> Iterator[Dialogue]:
    """New dialogues, which may lack columns that the run's corpus had, such as its labels.

    A table is read whole, since a dialogue's rows may lie anywhere in it. `quiet` is for a second reading.
    """
    refuse_workbook(path)
    is_table = path.suffix.lower() in TABLES
    placed = (
        _read_rows(path, asdict(columns), False, quiet) if is_table else read_json_lines(path, quiet, True)
    )
    return (dialogue for dialogue, _ in placed)


def _read_rows(
    path: Path, columns: dict[str, str], all_named: bool, quiet: bool = False
) -> list[PlacedDialogue]:
    names = [*map(fold_name, columns.values())]
    # Such a column may have been chosen to hold another field.
    columns = {
        key: name for key, name in columns.items() if not (key == name in RARE and names.count(key) > 1)
    }
    required = [name for key, name in columns.items() if key in REQUIRED or (all_named and name != key)]
    optional = [name for name in columns.values() if name not in required]
    cure = "These names are set by data.columns, which a run remembers, as in data.columns.text=utterance."
    rows = list(read_table(path, required, optional=optional, rare=RARE, prefixes=(FEATURES,), cure=cure))
    if not rows:
        raise UserError(f"{path} has a header and no rows. Write one turn a row.")
    numbered, turns = columns["turn"] in rows[0].cells, []
    ignored: set[str] = set()
    for number, row in enumerate(rows):
        cells: dict[str, Any] = dict.fromkeys(RARE, "")
        cells |= {key: row.cells.get(name, "") for key, name in columns.items()}
        own = {
            name.removeprefix(FEATURES): row.cells[name] for name in row.cells if name.startswith(FEATURES)
        }
        cells = with_usable_streams(cells | {"features": own, "id": cells["turn_id"]}, ignored)
        if not (id := clean_text(cells["dialogue_id"])):
            raise UserError(f"{row.where}: {columns['dialogue_id']} is empty. Fill it in on every row.")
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
