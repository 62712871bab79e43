"""CSV and TSV files, as people and spreadsheets save them."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pame.errors import UserError
from pame.files.text import read_text

SEPARATORS = ",;\t|"
HEADER_WITHIN = 20  # lines, which leaves room for a title
MAX_CELL = 10_000_000  # characters


@dataclass(frozen=True)
class Row:
    where: str  # file and line, for messages
    cells: dict[str, str]


def read_table(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    """The named columns of each row that is not empty. The header is the first line that names them all."""
    lines = [line + "\n" for line in read_text(path).split("\n")]
    csv.field_size_limit(MAX_CELL)
    start, separator, header = _find_header(path, lines, columns)
    places = {column: header.index(_fold(column)) for column in columns}
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            where, line = f"{path}, line {line}", start + reader.line_num + 1
            cells = [cell.strip() for cell in cells]
            if not any(cells):
                continue
            if len(cells) <= max(places.values()) or any(cells[len(header) :]):
                raise UserError(
                    f"{where}: {len(cells)} cells where the header has {len(header)}. "
                    f"Complete the row, and put text that holds {separator!r} in double quotes."
                )
            yield Row(where, {column: cells[place] for column, place in places.items()})
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Check the row's double quotes.") from None


def _fold(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def _find_header(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of lines up to and with the header, its separator and its names."""
    fewest_missing = list(columns)
    for number, line in enumerate(lines[:HEADER_WITHIN], start=1):
        for separator in SEPARATORS:
            header = [_fold(name.strip().strip('"')) for name in line.split(separator)]
            missing = [column for column in columns if _fold(column) not in header]
            fewest_missing = min(fewest_missing, missing, key=len)
            if missing:
                continue
            if twice := [column for column in columns if header.count(_fold(column)) > 1]:
                raise UserError(f"{path}, line {number}: two columns are named {twice[0]}. Rename one.")
            while not header[-1]:
                header.pop()
            return number, separator, header
    if not "".join(lines).strip():
        raise UserError(f"{path} is empty. It needs a header with the columns {', '.join(columns)}.")
    raise UserError(f"{path}: no column {', '.join(fewest_missing)}. The header needs {', '.join(columns)}.")
