"""A judging's summary, for people to read."""

from rich import box
from rich.console import Console
from rich.table import Table

from pame.evaluation.judge.comparison import ComparisonSummary
from pame.evaluation.judge.rating import RatingSummary
from pame.evaluation.judge.result import LABEL, Result


def print_table(result: Result) -> None:
    rows = {aspect: _cells(summary) for aspect, summary in result.aspects.items()}
    table = Table("aspect", *next(iter(rows.values())), box=box.SIMPLE, collapse_padding=True)
    for aspect, cells in rows.items():
        table.add_row(aspect, *cells.values())
    print(f"{' against '.join(result.systems)}: {result.sampled:,} of {result.available:,} replies")
    left_out = "".join(f", which takes no {name}" for name in result.left_out)
    print(f"{LABEL.capitalize()} by {result.model}{left_out}")
    Console().print(table)


def _cells(summary: RatingSummary | ComparisonSummary) -> dict[str, str]:
    missing = ", ".join(f"{count} {why.replace('_', ' ')}" for why, count in sorted(summary.missing.items()))
    if isinstance(summary, RatingSummary):
        return {
            "mean (1 to 5)": _figure(summary.mean, ".2f"),
            "standard error": _figure(summary.standard_error, ".2f"),
            "rated": str(summary.rated),
            "no verdict": missing or "0",
        }
    return {
        "win": str(summary.win),
        "lose": str(summary.lose),
        "tie": str(summary.tie),
        "orders disagree": f"{summary.orders_disagree} of {summary.compared}",
        "sign test p": _figure(summary.p, ".2g"),
        "no verdict": missing or "0",
    }


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
