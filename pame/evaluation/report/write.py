"""`pame report`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pame.errors import UserError, needing_extra
from pame.evaluation.report.breakdowns import by_class
from pame.evaluation.report.comparison import compare
from pame.evaluation.report.rows import read_rows
from pame.evaluation.report.steering import steering_tables
from pame.evaluation.report.table import Table, to_latex, to_markdown
from pame.io.atomic import write_text

_MARK = "Written by pame report, which replaces this file."
_FIRST_LINES = {
    "report.html": f"<!-- {_MARK} -->",
    "tables.md": f"<!-- {_MARK} -->",
    "tables.tex": f"% {_MARK}",
}

log = logging.getLogger(__name__)


def write_report(paths: Sequence[Path], split: str, reference: Path | None, out: Path) -> str:
    """Returns the Markdown."""
    with needing_extra("report"):
        from pame.evaluation.report.page import to_html
    require_free(out)
    rows, chosen = read_rows(paths, split, reference)
    tables, notes = compare(rows, chosen, split)
    steering, steering_notes = steering_tables(rows)
    notes += steering_notes
    tables += [*steering, *(by_class(row) for row in rows if row.measures("emotion_accuracy"))]
    return write_files(out, to_html(rows, chosen, tables, notes), tables, notes)


def write_files(out: Path, page: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    texts = {
        "report.html": page,
        "tables.md": to_markdown(tables, notes),
        "tables.tex": to_latex(tables, notes),
    }
    for name, text in texts.items():
        write_text(out / name, f"{_FIRST_LINES[name]}\n{text}")
    log.info("Wrote %s, with tables.md and tables.tex beside it.", out / "report.html")
    return texts["tables.md"]


def require_free(out: Path) -> None:
    if out.is_file() or (out.suffix in (".html", ".md", ".tex") and not out.is_dir()):
        raise UserError(f"--out is {out}. Name a folder, as the report is three files.")
    for path in (out / name for name in _FIRST_LINES):
        if path.exists() and _MARK.encode() not in path.read_bytes().partition(b"\n")[0]:
            raise UserError(f"{path} was not written by `pame report`. Move it, or choose another --out.")
