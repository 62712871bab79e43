"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from pame.errors import UserError
from pame.io.text import read_text

SEPARATORS = ",;\t|"
HEADER_WITHIN = 20  # lines that are not blank, which leaves room for a title
LONGEST_NAME = 100  # characters; spares searching long text for a column's name
MAX_CELL = 10_000_000  # characters
PADDING = " \t\n\xa0"  # not str.strip's set, whose U+0085 is a mis-decoded ellipsis
FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    where: str  # file and line, for messages
    cells: dict[str, str]

    def number(self, column: str) -> int:
        """The cell as a whole number. Data frames write 3 as 3.0."""
        if match := re.fullmatch(r"(\d{1,18})([.,]00?)?", self.cells[column]):
            return int(match[1])
        raise UserError(f"{self.where}: {column} is {self.cells[column][:40]!r}. Write it in digits alone.")


def read_table(
    path: Path,
    columns: Sequence[str],
    *,
    optional: Sequence[str] = (),
    rare: Sequence[str] = (),
    prefixes: tuple[str, ...] = (),
    quoted: bool = True,
    unnamed: int = 0,
    cure: str = "",
    by_row: bool = False,
) -> Iterator[Row]:
    """The named columns of each row that is not empty. The header is the first line that names all `columns`.

    A name near to a `rare` one of `optional` is not taken for its misspelling.
    A column whose name opens with one of `prefixes` is read too, under its folded name.
    Unless `quoted`, a double quote is an ordinary character. A row may end in `unnamed` further cells.
    `cure` ends the message for a missing column. With `by_row`, a row is placed by its number in a
    spreadsheet, which is not its line once cells hold line breaks.
    """
    lines = [line + "\n" for line in read_text(path).split("\n")]
    csv.field_size_limit(MAX_CELL)
    start, separator, header = _find_header(path, lines, columns, cure)
    optional = [*optional, *(name for name in header if name.startswith(prefixes))]
    places = _places(f"{path}, line {start}", header, columns, optional, rare)
    width = 1 + max(place for place, name in enumerate(header) if name)
    body = (_unpadded(line, separator) for line in lines[start:]) if quoted else lines[start:]
    quote = '"' if quoted else None
    reader = csv.reader(body, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True)
    names = {fold_name(column) for column in columns}
    line = start + 1
    try:
        for number, cells in enumerate(reader, start + 1):
            spanned = [text for text in lines[line - 1 : start + reader.line_num] if not text.isspace()]
            where = f"{path}, row {number}" if by_row else f"{path}, line {line}"
            line = start + reader.line_num + 1
            like_rows = all(text.count(separator) == len(header) - 1 for text in spanned)
            if len(spanned) > 1 and len(header) > 1 and like_rows:
                raise UserError(
                    f"{where}: a double quote joins {len(spanned)} lines into one row, though each could be "
                    "a row. Remove the stray quote, or the line break in the text."
                )
            cells = [cell.strip(PADDING) for cell in cells]
            if not any(cells):
                continue
            folded = {fold_name(cell) for cell in cells if len(cell) <= LONGEST_NAME}
            if names <= folded and len(folded.intersection(header) - {""}) >= min(2, width):  # or it is data
                if [fold_name(cell) for cell in cells[:width]] == header[:width] and not any(cells[width:]):
                    continue  # the header again, where two files were joined
                raise UserError(
                    f"{where}: a second header, unlike the first. Give all rows the same columns."
                )
            # Where cells may be empty, even an empty one too many means that a bare separator shifted them.
            shifted = any(cells[width + unnamed :]) or (optional and len(cells) > len(header))
            if len(cells) < width or shifted:
                mend = f"put text that holds {separator!r} in double quotes" if quoted else "mend its text"
                raise UserError(
                    f"{where}: {len(cells)} cells where the header has {width}. "
                    f"Complete or delete the row, or {mend}."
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


def columns_among(path: Path, names: Sequence[str]) -> list[str]:
    """Those of `names` that the header has. With no column certain, it is told from data by its width."""
    lines = read_text(path).split("\n")
    csv.field_size_limit(MAX_CELL)
    found = {}
    for name in names:
        with suppress(UserError):
            found[name] = _find_header(path, lines, [name], "")
    if not found:
        return []
    start, separator, header = min(found.values(), key=lambda candidate: candidate[0])
    above = [sum(map(bool, next(csv.reader([line], delimiter=separator), []))) for line in lines[: start - 1]]
    width = sum(map(bool, header))
    if sum(count >= width for count in above) > (width == 1):  # one column's title is as wide as it
        return []
    if any(above):
        log.warning("%s: taking line %d for the header, and what is above it for a title.", path, start)
    return [name for name in found if found[name][0] == start]


def _unpadded(line: str, separator: str) -> str:
    """Without spaces after a closing quote, which the csv module refuses. Doubled quotes are text."""
    return re.sub(rf'(?<!")("(?:"")*) +(?=[{separator}\n])', r"\1", line) if '" ' in line else line


def fold_name(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def _places(
    where: str, header: list[str], columns: Sequence[str], optional: Sequence[str], rare: Sequence[str]
) -> dict[str, int]:
    places = {
        column: header.index(fold_name(column))
        for column in (*columns, *optional)
        if fold_name(column) in header
    }
    if twice := [column for column in places if header.count(fold_name(column)) > 1]:
        raise UserError(f"{where}: two columns are named {twice[0]}. Rename one.")
    # Where columns may be absent, a misspelt one would be lost without a word.
    others = [name for place, name in enumerate(header) if name and place not in places.values()]
    if optional and others:
        absent = [column for column in optional if column not in (*places, *rare) and "_" not in column]
        for name in others:
            if meant := get_close_matches(name, absent, n=1, cutoff=0.85):
                raise UserError(
                    f"{where}: unknown column {name!r}. Call it {meant[0]}, or something unlike it."
                )
        log.warning("%s: ignoring the columns %s.", where, ", ".join(map(repr, others)))
    return places


def _find_header(
    path: Path, lines: list[str], columns: Sequence[str], cure: str
) -> tuple[int, str, list[str]]:
    """The number of lines up to and with the header, its separator and its names."""
    filled = [(number, line) for number, line in enumerate(lines, start=1) if not line.isspace()]
    if not filled:
        raise UserError(f"{path} is empty. It needs a header with the columns {', '.join(columns)}.")
    fewest_missing = list(columns)
    for number, line in filled[:HEADER_WITHIN]:
        for separator in SEPARATORS:
            names = next(csv.reader([line[:MAX_CELL]], delimiter=separator, skipinitialspace=True))
            header = [fold_name(name) for name in names]
            missing = [column for column in columns if fold_name(column) not in header]
            fewest_missing = min(fewest_missing, missing, key=len)
            if missing:
                continue
            return number, separator, header
    needs = f"The header needs {', '.join(columns)}. {cure}".strip()
    raise UserError(f"{path}: no column {', '.join(fewest_missing)}. {needs}")
