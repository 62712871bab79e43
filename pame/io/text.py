"""Files -> text, and text -> the one form that the model sees."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ftfy

from pame.errors import UserError

# By how a file opens. Rich text would pass for UTF-8.
_NOT_TEXT = {
    "{\\rtf": "rich text",
    "%PDF-": "a PDF",
    "PK\x03\x04": "a zip archive or an office document",
    "\x1f\udc8b": "compressed with gzip",
}


class Note(str):
    """What a reader left out, as a sentence. It is gathered with the unknown keys, and told once."""


def read_lines(path: Path, longest: int = -1) -> Iterator[str]:
    """With every line end as `\\n`. Each line may open with a BOM, as in joined files.

    A line of more than `longest` characters comes in pieces.
    """
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            number = 1
            for line in iter(partial(file.readline, longest), ""):
                if number == 1 and (
                    kinds := [_NOT_TEXT[mark] for mark in _NOT_TEXT if line.startswith(mark)]
                ):
                    raise UserError(f"{path} is {kinds[0]}. Save or unpack it as plain text in UTF-8.")
                if not line.isascii() and re.search("[\udc80-\udcff]", line):
                    raise UserError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
                number += line.endswith("\n")
                yield line.removeprefix("\ufeff")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: Path) -> str:
    """Split it on `\\n`: `splitlines` also breaks at U+0085."""
    return "".join(read_lines(path))


def clean_lines(text: str) -> str:
    """Repair mis-decoded characters and straighten quotes. Line breaks and indentation stay."""
    if not (text.isascii() and text.replace("\n", "").isprintable()):
        # White space goes first: a no-break space makes ftfy misjudge the characters near it.
        text = ftfy.fix_text(text.replace("\xa0", " "), unescape_html=False)
    return text.strip()


def one_line(text: str) -> str:
    return " ".join(text.split())


def clean_text(text: str) -> str:
    return one_line(clean_lines(text))


def clean_prompt(text: str) -> str | None:
    return clean_lines(text) or None


def without_decimals(text: str) -> str:
    """A data frame writes the id 3 as 3.0."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", text)
