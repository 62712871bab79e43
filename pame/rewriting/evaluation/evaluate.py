"""`pame rewrites evaluate`."""

import json
from collections.abc import Sequence
from pathlib import Path

from pame.errors import UserError, needing_extra, suggest
from pame.evaluation.report.write import require_free, write_files
from pame.rewriting.evaluation.ratings import Models, rate
from pame.rewriting.evaluation.systems import read_systems
from pame.rewriting.evaluation.tables import Results


def evaluate_rewrites(
    paths: Sequence[Path], models: Models, reference: str | None, out: Path, as_json: bool
) -> str:
    """Writes the report. Returns its Markdown, or the figures as JSON."""
    with needing_extra("report"):
        from pame.evaluation.report.page import render
        from pame.rewriting.evaluation.charts import charts
    require_free(out)
    systems = read_systems(paths)
    names = [system.name for system in systems]
    reference = names[0] if reference is None else reference if reference in names else Path(reference).stem
    if reference not in names:
        raise UserError(f"--reference is none of the files. {suggest(reference, names)}")
    results = Results(systems, rate(systems, models))
    tables, notes = results.tables(reference), results.notes()
    page = render("tables.html.jinja", tables=tables, notes=notes, charts=list(charts(results)))
    markdown = write_files(out, page, tables, notes)
    return json.dumps(results.to_json(reference), indent=2) + "\n" if as_json else markdown
