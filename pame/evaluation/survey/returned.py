"""Returned files, as spreadsheets saved them -> rows of text."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from pame.errors import UserError, first_line, needing_extra
from pame.evaluation.survey.wording import ASPECTS, REPLY_COLUMNS
from pame.io.dialogue_table import TABLES, WORKBOOKS
from pame.io.table import Row, read_table

with needing_extra("survey"):
    from openpyxl import load_workbook

COLUMNS = ("code", *ASPECTS)
OPTIONAL = ("conversation", *chain(*REPLY_COLUMNS.values()))
NOTE_CELLS = 50  # to the right of the answers, where raters leave remarks
CURE = "Restore the header, and save the tab with the answers."

log = logging.getLogger(__name__)


def find_sheets(paths: Sequence[Path]) -> list[Path]:
    """The files named, and those in or below the folders named."""
    files = []
    for path in paths:
        if not path.exists():
            raise UserError(f"There is no {path}. Name the returned sheets, or their folder.")
        if not path.is_dir():
            files.append(path)
            continue
        for file in sorted(path.rglob("*")):
            if file.is_dir() or file.name.startswith((".", "~$")):  # hidden, or a spreadsheet's lock
                continue
            if file.suffix.lower() in (*TABLES, *WORKBOOKS):
                files.append(file)
            else:
                log.warning("%s: ignoring it, as it is no spreadsheet.", file)
    return files


def read_rows(path: Path) -> list[Row]:
    if path.suffix.lower() == ".xlsx":
        return _workbook_rows(path)
    if path.suffix.lower() in TABLES:
        return list(read_table(path, COLUMNS, optional=OPTIONAL, unnamed=NOTE_CELLS, cure=CURE, by_row=True))
    raise UserError(f"{path} cannot be read in this format. Save it as .xlsx or .csv in its place.")


def _workbook_rows(path: Path) -> list[Row]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of formatting that openpyxl does not know
            book = load_workbook(path, data_only=True)
    except Exception as error:  # zip, XML and openpyxl each have their own
        raise UserError(f"Cannot open {path} ({first_line(error)}). Save it again as .xlsx.") from None
    rows = [
        row
        for tab in book.worksheets
        for row in _tab_rows(f"{path}, tab {tab.title}", tab.iter_rows(values_only=True))
    ]
    if not rows:
        raise UserError(
            f"{path}: no tab has rows under the columns {', '.join(COLUMNS)}. Restore the header."
        )
    return rows


def _tab_rows(tab: str, lines: Iterator[Sequence[object]]) -> Iterator[Row]:
    places: dict[str, int] = {}
    for number, values in enumerate(lines, start=1):
        where = f"{tab}, row {number}"
        cells = ["" if value is None else str(value).strip() for value in values]
        names = ["_".join(cell.casefold().split()) for cell in cells]
        if set(COLUMNS) <= set(names):
            places = {column: names.index(column) for column in (*COLUMNS, *OPTIONAL) if column in names}
            if twice := [column for column in places if names.count(column) > 1]:
                raise UserError(f"{where}: two columns are named {twice[0]}. Rename one.")
        elif places and any(cells):
            yield Row(where, {column: cells[place] for column, place in places.items()})
