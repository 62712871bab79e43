"""Dialogues as a table with one turn a row, and the choice between that and JSON Lines."""

from dataclasses import asdict
from pathlib import Path

from pame.config import ColumnsConfig
from pame.dialogue import Turn
from pame.errors import UserError
from pame.files.dialogues import PlacedDialogue, full_turn, make_dialogue, read_json_lines
from pame.files.table import read_table
from pame.files.text import clean_text

TABLES = (".csv", ".tsv")
SUFFIXES = (".jsonl", *TABLES)
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
REQUIRED = ("dialogue_id", "speaker", "text")


def read_placed_dialogues(path: Path, columns: ColumnsConfig) -> list[PlacedDialogue]:
    """The file's dialogues: at least one, with distinct ids."""
    if path.suffix.lower() in WORKBOOKS:
        raise UserError(f"{path} is a workbook. Save it as CSV in UTF-8.")
    return _read_rows(path, asdict(columns)) if path.suffix.lower() in TABLES else read_json_lines(path)


def _read_rows(path: Path, columns: dict[str, str]) -> list[PlacedDialogue]:
    # A column that the user has named must be there.
    required = [name for key, name in columns.items() if key in REQUIRED or name != key]
    optional = [name for name in columns.values() if name not in required]
    cure = "For other names, set data.columns, as in data.columns.text=utterance."
    groups: dict[str, list[tuple[int, str, Turn]]] = {}
    for row in read_table(path, required, optional=optional, cure=cure):
        cells = {key: row.cells.get(name, "") for key, name in columns.items()}
        if not (id := clean_text(cells["dialogue_id"])):
            raise UserError(f"{row.where}: {columns['dialogue_id']} is empty. Fill it in on every row.")
        position = row.number(columns["turn"]) if columns["turn"] in row.cells else 0
        groups.setdefault(id, []).append((position, row.where, full_turn(row.where, cells, path.parent)))
    if not groups:
        raise UserError(f"{path} has a header and no rows. Write one turn a row.")
    dialogues = []
    for id, group in groups.items():
        _, places, turns = zip(*sorted(group, key=lambda row: row[0]), strict=True)
        dialogues.append(PlacedDialogue(make_dialogue(places[0], id, turns), places))
    return dialogues
