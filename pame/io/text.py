"""Files -> text, and text -> the one form that the model sees."""

from pathlib import Path

import ftfy

from pame.errors import UserError


def read_text(path: Path) -> str:
    """The file's text, with every line end as `\\n`. Split on that: `splitlines` also breaks at U+0085."""
    try:
        return path.read_text(encoding="utf-8-sig").replace("\n\ufeff", "\n")  # of joined files
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def clean_text(text: str) -> str:
    """Repair mis-decoded characters, straighten quotes and put the text on one line."""
    if not (text.isascii() and text.isprintable()):
        # White space goes first: a no-break space makes ftfy misjudge the characters near it.
        text = ftfy.fix_text(text.replace("\xa0", " "), unescape_html=False)
    return " ".join(text.split())
