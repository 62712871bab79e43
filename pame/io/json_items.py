"""The items of JSON Lines, a JSON list or a Parquet file, read one at a time."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from pame.errors import UserError, first_line, needing_extra
from pame.io.text import read_lines

PARQUET = ".parquet"
SUFFIXES = (".jsonl", ".json", PARQUET)
PIECE = 2**18  # characters or bytes that are read at once
PARQUET_ROWS = 256  # likewise
_FILLED = re.compile(r"\S")


class Item(NamedTuple):
    where: str  # file and place, for messages
    number: str  # of its line, or in its list, from 1
    value: Any


def read_items(path: Path, keys: Collection[str], example: str) -> Iterator[Item]:
    """JSON's form is told from its opening, as either goes by either name. None of `keys` may come twice."""
    if path.suffix.lower() == PARQUET:
        return _parquet_rows(path)
    pieces = read_lines(path, PIECE)
    head = _to_first_filled(pieces)
    opening = "".join(head).strip()
    is_list = opening.startswith("[")
    if is_list and opening.endswith("]") and len(opening) < PIECE - 1:  # or each line is a list
        head += (more := _to_first_filled(pieces))
        is_list = not "".join(more).strip()
    text = _JsonText(path, chain(head, pieces), keys, example)
    return text.listed() if is_list else text.indented() if opening == "{" else text.lines()


def read_line_items(path: Path, keys: Collection[str], example: str) -> Iterator[Item]:
    """Of JSON Lines alone."""
    return _JsonText(path, read_lines(path), keys, example).lines()


def _to_first_filled(pieces: Iterable[str]) -> list[str]:
    taken = []
    for piece in pieces:
        taken.append(piece)
        if piece.strip():
            break
    return taken


class _JsonText:
    def __init__(self, path: Path, pieces: Iterator[str], keys: Collection[str], example: str) -> None:
        self.path, self.pieces, self.keys, self.example = path, pieces, keys, example
        self.decoder = json.JSONDecoder(object_pairs_hook=self._folded, strict=False)
        self.where = ""
        self.text, self.at, self.line = "", 0, 1  # what is held, how far it is read, and its first line

    def lines(self) -> Iterator[Item]:
        for number, line in enumerate(self._whole_lines(), start=1):
            if not line.strip():
                continue
            self.where = f"{self.path}, line {number}"
            try:
                yield Item(self.where, str(number), self.decoder.decode(line.rstrip("\n")))
            except UserError:
                raise
            except (ValueError, RecursionError) as error:
                column = (
                    f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
                )
                raise UserError(
                    f"{self.where}: not valid JSON ({column or error}). Write each item whole on one line, "
                    f"like {self.example} or, if this is a table, end its name in .csv or .tsv."
                ) from None

    def listed(self) -> Iterator[Item]:
        self._take("[")
        for number in count(1):
            if number == 1 and self._peek() == "]":
                break
            yield self._item(number)
            if self._peek() == "]":
                break
            self._take(",")
        self._take("]")
        self._take("")

    def indented(self) -> Iterator[Item]:
        """Objects that each take several lines, as jq writes them."""
        for number in count(1):
            if not self._peek():
                return
            yield self._item(number)

    def _whole_lines(self) -> Iterator[str]:
        parts = []
        for piece in chain(self.pieces, ["\n"]):
            parts.append(piece)
            if piece.endswith("\n"):
                yield "".join(parts)
                parts = []

    def _item(self, number: int) -> Item:
        self.where = f"{self.path}, item {number}"
        self._peek()
        while True:
            try:
                value, self.at = self.decoder.raw_decode(self.text, self.at)
                return Item(self.where, str(number), value)
            except json.JSONDecodeError as error:
                if not self._read_on():
                    raise self._invalid(error.msg, error.pos) from None
            except UserError:
                raise
            except (ValueError, RecursionError) as error:
                raise self._invalid(first_line(error), self.at) from None

    def _peek(self) -> str:
        """The next character that is not white space. Empty at the end."""
        while not (match := _FILLED.search(self.text, self.at)):
            if not self._read_on():
                return ""
        self.at = match.start()
        return match[0]

    def _take(self, mark: str) -> None:
        if self._peek() != mark:
            raise self._invalid(f"Expecting {mark!r}" if mark else "More follows the list", self.at)
        self.at += len(mark)

    def _read_on(self) -> bool:
        """Whether there was more. What is held doubles, so that a long item is not parsed too often."""
        parts, wanted = [self.text[self.at :]], max(PIECE, len(self.text) - self.at)
        while wanted > 0 and (piece := next(self.pieces, None)) is not None:
            parts.append(piece)
            wanted -= len(piece)
        if len(parts) > 1:
            self.text, self.at, self.line = "".join(parts), 0, self._line_of(self.at)
        return len(parts) > 1

    def _line_of(self, position: int) -> int:
        return self.line + self.text.count("\n", 0, position)

    def _invalid(self, cause: str, position: int) -> UserError:
        return UserError(
            f"{self.path}, line {self._line_of(position)}: not valid JSON ({cause}). "
            f"Write one list of items, or an item on each line, like {self.example}"
        )

    def _folded(self, pairs: list[tuple[str, object]]) -> dict[str, object]:
        fields: dict[str, object] = {}
        for written, value in pairs:
            if (key := fold_key(written)) in fields and key in self.keys:
                raise UserError(f"{self.where}: the key {key!r} is given twice. Keep one.")
            fields[key] = value
        return fields


def fold_key(key: object) -> str:
    return str(key).strip().casefold()


def _parquet_rows(path: Path) -> Iterator[Item]:
    with needing_extra("parquet"):
        import pyarrow
        from pyarrow.parquet import ParquetFile
    try:
        with ParquetFile(path, buffer_size=PIECE, pre_buffer=False) as file:
            batches = file.iter_batches(PARQUET_ROWS, use_threads=False)
            for number, row in enumerate(
                chain.from_iterable(batch.to_pylist() for batch in batches), start=1
            ):
                yield Item(f"{path}, row {number}", str(number), {fold_key(key): row[key] for key in row})
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read {path} as Parquet: {first_line(error)}") from None
