"""`pame report`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pame.errors import UserError, needing_extra
from pame.evaluation.normalising import normalised
from pame.evaluation.report.breakdowns import emotion_tables
from pame.evaluation.report.cited import read_cited
from pame.evaluation.report.comparison import compare
from pame.evaluation.report.controls import personality_findings
from pame.evaluation.report.figures import chosen_columns, of_emotion
from pame.evaluation.report.ratings import Raters, rate
from pame.evaluation.report.rows import Row, read_rows
from pame.evaluation.report.sharing import human_row, share_replies
from pame.evaluation.report.steering import steering_tables
from pame.evaluation.report.table import Table, to_latex, to_markdown
from pame.evaluation.text_figures import caveats
from pame.io.atomic import write_text

_MARK = "Written by pame report, which replaces this file."
_FIRST_LINES = {
    "report.html": f"<!-- {_MARK} -->",
    "tables.md": f"<!-- {_MARK} -->",
    "tables.tex": f"% {_MARK}",
}
_NORMALISED = (
    "All replies and references were normalised alike: in lower case, with contractions written out, "
    "punctuation closed up, and no quotes or hyphens."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """As the command has them."""

    split: str
    reference: str | None = None
    columns: str | None = None
    compact: bool = False
    cited: Path | None = None
    human: bool = False
    normalise: bool = False
    file_columns: Mapping[str, str] = field(default_factory=dict)
    raters: Raters = field(default_factory=Raters)


def write_report(arguments: Sequence[str], options: Options, out: Path) -> str:
    """Returns the Markdown."""
    with needing_extra("report"):
        from pame.evaluation.report.page import to_html
    require_free(out)
    columns = None if options.columns is None else chosen_columns(options.columns)
    cited = read_cited(options.cited) if options.cited else []
    rows, reference, notes = _comparable_rows(arguments, options)
    notes += rate(rows, columns or (), options.raters)
    tables, table_notes = compare(rows, reference, cited, options.split, columns, options.compact)
    steering, steering_notes = steering_tables(rows)
    notes += table_notes + steering_notes
    tables += steering
    if columns is None or of_emotion(columns):
        tables += [table for row in rows if row.measures("emotion_accuracy") for table in emotion_tables(row)]
    tables, personality = [table for table in tables if table.rows], personality_findings(rows)
    page = to_html(rows, reference, tables, notes, personality)
    told = {finding for table in tables for finding in table.findings}
    return write_files(out, page, tables, [*notes, *(line for line in personality if line not in told)])


def _comparable_rows(arguments: Sequence[str], options: Options) -> tuple[list[Row], Row, list[str]]:
    """With the reference among them, and notes on what was done to them."""
    rows, reference = read_rows(arguments, options.split, options.reference, options.file_columns)
    notes = share_replies(rows) + [_NORMALISED] * options.normalise
    if options.human:
        rows.append(human_row([reference, *rows]))
    for row in rows:
        if options.normalise:
            row.seeds = [replace(seed, replies=normalised(seed.replies)) for seed in row.seeds]
        row.notes += caveats(row.replies)
    return rows, reference, notes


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
