"""The HTML page. It holds its own styles and charts, and runs no script."""

from collections.abc import Sequence

import jinja2

from pame.errors import UserError
from pame.evaluation.report import breakdowns
from pame.evaluation.report.charts import loss_charts, type_chart
from pame.evaluation.report.curves import Curves, read_curves
from pame.evaluation.report.rows import Row
from pame.evaluation.report.table import Table


def to_html(
    rows: Sequence[Row],
    reference: Row,
    tables: Sequence[Table],
    notes: Sequence[str],
    personality: Sequence[str],
) -> str:
    curves: dict[str, list[Curves]] = {}
    unread = []
    for row in rows:
        for path in (path for run in row.runs if (path := run / "metrics.csv").exists()):
            try:
                curves[row.name] = [*curves.get(row.name, []), read_curves(path)]
            except UserError as error:
                unread.append(f"{row.name}: A loss curve is missing. {error}")
    types = {row.name: counts for row in rows if (counts := breakdowns.type_counts(row))}
    return render(
        "page.html.jinja",
        reference=reference.name,
        tables=tables,
        notes=[*notes, *unread],
        personality=personality,
        loss_charts=loss_charts(curves),
        type_chart=types and type_chart(types),
        by_type=[breakdowns.by_type(row) for row in rows if row.name in types],
        confusions=[breakdowns.confusion(row) for row in rows if row.measures("emotion_accuracy")],
        examples=breakdowns.examples(rows, reference),
    )


def render(template: str, **content: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pame.evaluation.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(content)
