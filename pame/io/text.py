"""Files -> text, and text -> the one form that the model sees."""

import re
from collections.abc import Iterator
from pathlib import Path

import ftfy

from pame.errors import UserError


def read_lines(path: Path) -> Iterator[str]:
    """With every line end as `\\n`. Each line may open with a BOM, as in joined files."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(file, start=1):
                if re.search("[\udc80-\udcff]", line):
                    raise UserError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.")
                yield line.removeprefix("\ufeff")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: Path) -> str:
    """Split it on `\\n`: `splitlines` also breaks at U+0085."""
    return "".join(read_lines(path))


def clean_text(text: str) -> str:
    """Repair mis-decoded characters, straighten quotes and put the text on one line."""
    if not (text.isascii() and text.isprintable()):
        # White space goes first: a no-break space makes ftfy misjudge the characters near it.
        text = ftfy.fix_text(text.replace("\xa0", " "), unescape_html=False)
    return " ".join(text.split())


def clean_prompt(text: str) -> str | None:
    """`clean_text` that keeps line breaks."""
    return "\n".join(map(clean_text, text.split("\n"))).strip() or None
