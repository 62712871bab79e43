"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pame.errors import MissingColumn, UserError
from pame.io.text import read_text

SEPARATORS = ",;\t|"
NO_SEPARATOR = "\x1f"  # for one column, whose cells may hold any of those unquoted
HEADER_WITHIN = 20  # lines that are not blank, which leaves room for a title
LONGEST_NAME = 100  # characters; spares searching long text for a column's name
MAX_CELL = 10_000_000  # characters
LONGEST_HEADER = 100_000  # characters
PADDING = " \t\n\xa0"  # not str.strip's set, whose U+0085 is a mis-decoded ellipsis
FORMULA_ERRORS = ("#NAME?", "#VALUE!", "#REF!")

_Parsed = tuple[int, list[str], list[str]]  # a row's first line, its lines and its cells

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    where: str  # file and line, for messages
    cells: dict[str, str]

    def number(self, column: str) -> int:
        """The cell as a whole number. Data frames write 3 as 3.0."""
        if match := re.fullmatch(r"(\d{1,18})([.,]00?)?", cell := self.cells.get(column, "")):
            return int(match[1])
        raise UserError(f"{self.where}: {column} is {cell[:40]!r}. Write it in digits alone.")


def read_table(
    path: Path,
    columns: Sequence[str],
    *,
    optional: Sequence[str] = (),
    prefixes: tuple[str, ...] = (),
    quoted: bool = True,
    unnamed: int = 0,
    cure: str = "",
    by_row: bool = False,
) -> Iterator[Row]:
    """The named columns of each row that is not empty. The header is the first line that names all `columns`.

    A column whose name opens with one of `prefixes` is read too, under its folded name.
    Unless `quoted`, a double quote is an ordinary character. A row may end in `unnamed` further cells.
    `cure` ends the message for a missing column. With `by_row`, a row is placed by its number in a
    spreadsheet, which is not its line once cells hold line breaks.
    """
    if (lines := _lines(path))[0].startswith("```"):
        raise UserError(f"{path} is in a Markdown fence. Delete its lines of backticks.")
    start, separator, header = _find_header(path, lines, columns, cure)
    optional = [*optional, *(name for name in header if name.startswith(prefixes))]
    places = _places(f"{path}, line {start}", header, columns, optional)
    width = 1 + max(place for place, name in enumerate(header) if name)
    if len(header) == 1:
        separator = "\t" if path.suffix.lower() == ".tsv" else NO_SEPARATOR
    try:
        parsed = _parse(path, lines, start, separator, quoted)
    except UserError:  # only a file that is not valid is mended
        parsed = _parse(path, [_unpadded(line, separator) for line in lines], start, separator, quoted)
    _warn_of_joined_rows(path, parsed, separator, len(header))
    for number, (line, _, cells) in enumerate(parsed, start + 1):
        where = f"{path}, row {number}" if by_row else f"{path}, line {line}"
        cells = [cell.strip(PADDING) for cell in cells]
        if not any(cells) or _is_header(where, cells, header[:width], columns):
            continue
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


def _lines(path: Path) -> list[str]:
    csv.field_size_limit(MAX_CELL)
    return [line + "\n" for line in read_text(path).split("\n")]


def _parse(path: Path, lines: list[str], start: int, separator: str, quoted: bool) -> list[_Parsed]:
    quote = '"' if quoted else None
    reader = csv.reader(
        lines[start:], delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
    )
    parsed, line = [], start + 1
    try:
        for cells in reader:
            parsed.append((line, lines[line - 1 : start + reader.line_num], cells))
            line = start + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise UserError(
                f"{path}, line {line}: a cell has over {MAX_CELL:,} characters. Cut it."
            ) from None
        raise UserError(
            f"{path}, line {line}: a cell opens with a double quote and does not end with the closing one. "
            'Put the whole cell in double quotes and double those in it: """Fine"" he said."'
        ) from None
    return parsed


def _warn_of_joined_rows(path: Path, parsed: list[_Parsed], separator: str, cells: int) -> None:
    """Two stray quotes make a valid file too."""
    for line, spanned, _ in parsed if cells > 1 else ():
        if len(spanned) > 1 and all(text.count(separator) == cells - 1 for text in spanned):
            log.warning(
                "%s, line %d: double quotes join %d lines into one row. If each is a row, remove the quotes.",
                path,
                line,
                len(spanned),
            )
            return


def _is_header(where: str, cells: list[str], header: list[str], columns: Sequence[str]) -> bool:
    """Whether it is the header again, where two files were joined. In one column it may be text."""
    names = [fold_name(cell) if len(cell) <= LONGEST_NAME else cell for cell in cells]
    if names[: len(header)] == header and not any(names[len(header) :]):
        log.warning(
            "%s is like the header, and is %s.", where, "skipped" if len(header) > 1 else "read as text"
        )
        return len(header) > 1
    needed = {*map(fold_name, columns if len(columns) > 1 else header)} - {""}
    if len(needed) > 1 and needed.issubset(names):
        raise UserError(f"{where}: a second header, unlike the first. Give all rows the same columns.")
    return False


def columns_among(path: Path, names: Sequence[str]) -> list[str]:
    """Those of `names` that the header has. With no column certain, it is told from data by its width."""
    lines, found = _lines(path), {}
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


def _places(where: str, header: list[str], columns: Sequence[str], optional: Sequence[str]) -> dict[str, int]:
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
        log.warning("%s: ignoring the columns %s.", where, ", ".join(map(repr, others)))
    return places


def _find_header(
    path: Path, lines: list[str], columns: Sequence[str], cure: str
) -> tuple[int, str, list[str]]:
    """The number of lines up to and with the header, its separator and its names."""
    filled = [number for number, line in enumerate(lines, start=1) if not line.isspace()]
    if not filled:
        raise UserError(f"{path} is empty. It needs a header with the columns {', '.join(columns)}.")
    fewest_missing = list(columns)
    for number in filled[:HEADER_WITHIN]:
        found = []
        for separator in SEPARATORS:
            # A name may hold line breaks.
            ahead = (text[:LONGEST_HEADER] for text in lines[number - 1 : number + HEADER_WITHIN])
            reader = csv.reader(ahead, delimiter=separator, skipinitialspace=True)
            header = [fold_name(name) for name in next(reader)]
            missing = [column for column in columns if fold_name(column) not in header]
            fewest_missing = min(fewest_missing, missing, key=len)
            if not missing:
                found.append((number - 1 + reader.line_num, separator, header))
        if found:
            return max(found, key=lambda candidate: len(candidate[2]))
    needs = f"The header needs {', '.join(columns)}. {cure}".strip()
    raise MissingColumn(f"{path}: no column {', '.join(fewest_missing)}. {needs}")
