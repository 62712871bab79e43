"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pame.errors import UserError
from pame.files.text import read_text

SEPARATORS = ",;\t|"
HEADER_WITHIN = 20  # lines that are not blank, which leaves room for a title
MAX_CELL = 10_000_000  # characters
PADDING = " \t\n\xa0"  # not str.strip's set, whose U+0085 is a mis-decoded ellipsis
FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!")


@dataclass(frozen=True)
class Row:
    where: str  # file and line, for messages
    cells: dict[str, str]

    def number(self, column: str) -> int:
        """The cell as a whole number. Data frames write 3 as 3.0."""
        if match := re.fullmatch(r"(\d{1,18})([.,]00?)?", self.cells[column]):
            return int(match[1])
        raise UserError(f"{self.where}: {column} is {self.cells[column][:40]!r}. Write it in digits alone.")


def read_table(path: Path, columns: Sequence[str], *, quoted: bool = True, unnamed: int = 0) -> Iterator[Row]:
    """The named columns of each row that is not empty. The header is the first line that names them all.

    Unless `quoted`, a double quote is an ordinary character. A row may end in `unnamed` further cells.
    """
    lines = [line + "\n" for line in read_text(path).split("\n")]
    csv.field_size_limit(MAX_CELL)
    start, separator, header = _find_header(path, lines, columns)
    places = {column: header.index(_fold(column)) for column in columns}
    quote = '"' if quoted else None
    reader = csv.reader(
        lines[start:], delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
    )
    line = start + 1
    try:
        for cells in reader:
            where, line = f"{path}, line {line}", start + reader.line_num + 1
            cells = [cell.strip(PADDING) for cell in cells]
            if not any(cells):
                continue
            if len(cells) < len(header) or any(cells[len(header) + unnamed :]):
                cure = f"put text that holds {separator!r} in double quotes" if quoted else "mend its text"
                raise UserError(
                    f"{where}: {len(cells)} cells where the header has {len(header)}. "
                    f"Complete or delete the row, or {cure}."
                )
            row = Row(where, {column: cells[place] for column, place in places.items()})
            for column, cell in row.cells.items():
                if cell in FORMULA_ERRORS:
                    raise UserError(
                        f"{where}: {column} is {cell}, so a spreadsheet took its text for a formula. "
                        "Restore the text from the original file."
                    )
            yield row
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Check the row's double quotes.") from None


def _fold(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def _find_header(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of lines up to and with the header, its separator and its names."""
    filled = [(number, line) for number, line in enumerate(lines, start=1) if not line.isspace()]
    if not filled:
        raise UserError(f"{path} is empty. It needs a header with the columns {', '.join(columns)}.")
    fewest_missing = list(columns)
    for number, line in filled[:HEADER_WITHIN]:
        for separator in SEPARATORS:
            names = next(csv.reader([line[:MAX_CELL]], delimiter=separator, skipinitialspace=True))
            header = [_fold(name) for name in names]
            missing = [column for column in columns if _fold(column) not in header]
            fewest_missing = min(fewest_missing, missing, key=len)
            if missing:
                continue
            if twice := [column for column in columns if header.count(_fold(column)) > 1]:
                raise UserError(f"{path}, line {number}: two columns are named {twice[0]}. Rename one.")
            while not header[-1]:
                header.pop()
            return number, separator, header
    raise UserError(f"{path}: no column {', '.join(fewest_missing)}. The header needs {', '.join(columns)}.")
