"""How an estimate is written."""

from pame.evaluation.report.resampling import Estimate
from pame.evaluation.report.table import Cell

LEVEL = 0.05


def value_cell(estimate: Estimate, *details: str) -> Cell:
    interval = ["[{:z.2f}, {:z.2f}]".format(*estimate.interval)] if estimate.interval else []
    return Cell(f"{estimate.value:z.2f}", (*interval, *details))


def change_cell(change: Estimate, seeds_p: float | None = None) -> Cell:
    value, interval = signed(change)
    if change.p is None:
        return Cell(value, ("untested",))
    seeds = [] if seeds_p is None else [f"seeds {_p_value(seeds_p)}"]
    return Cell(value, (interval, _p_value(change.p), *seeds), strong=max(change.p, seeds_p or 0) < LEVEL)


def signed(change: Estimate) -> tuple[str, str]:
    """The change and its interval, with more decimals where they are small. A zero has no sign."""
    ends = change.interval or ()
    size = max(map(abs, (change.value, *ends)))
    digits = 2 + (0 < size < 0.2) + (0 < size < 0.02)
    value, *bounds = (
        f"{x:+.{digits}f}" if round(x, digits) else f"{0:.{digits}f}" for x in (change.value, *ends)
    )
    return value, f"[{', '.join(bounds)}]"


def _p_value(p: float) -> str:
    return "p<0.001" if p < 0.001 else f"p={p:.3f}"
