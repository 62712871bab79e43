"""The tables of what `pame evaluate --steering` found."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pame.errors import UserError
from pame.evaluation.origin import UNRECORDED, Origin
from pame.evaluation.report.rows import Row
from pame.evaluation.report.table import Cell, Table
from pame.io.versioned import read_versioned

FORMAT = 2  # format 1 also holds `suits_context`, which is not read
FILE = "steering/steering.json"  # in a split's folder
_CURE = "Evaluate the run with --steering again."


def steering_tables(rows: Sequence[Row]) -> tuple[list[Table], list[str]]:
    """And the notes on them."""
    tables: list[Table] = []
    notes = []
    steered = [(row, seed) for row in rows if row.runs for seed in row.seeds if (seed.path / FILE).is_file()]
    for row, seed in steered:
        path, run = seed.path / FILE, seed.path.parent
        name, origin = row.name if len(row.seeds) == 1 else f"{row.name}, {run.name}", Origin.of(path)
        if origin.is_stale(run) or Origin(origin.weights).conflicts(seed.origin):
            notes.append(f"{name}: Its steering is of other weights, and is left out. {_CURE}")
            continue
        if origin.weights is None:
            notes.append(f"{name}: Its steering figures are unchecked. {UNRECORDED}")
        if Origin(dialogues=origin.dialogues).conflicts(seed.origin):
            notes.append(f"{name}: Its steering was measured on other dialogues than its figures.")
        try:
            tables += _tables(name, read_versioned(path, FORMAT))
        except (KeyError, TypeError, AttributeError):
            raise UserError(f"{path} is damaged. {_CURE}") from None
    return tables, notes


def _tables(name: str, found: Mapping[str, Any]) -> Iterator[Table]:
    caption = (
        f"Each control was asked for on {found['contexts']} contexts, with guidance at "
        f"{found['settings']['decode']['guidance']:g}. Obeyed: the percentage of replies in which an "
        "independent checker finds it, with a 95% interval; of an emotion it tells only good from bad. PPL "
        "is the replies' under the same model with no control, so a higher one is less fluent, or less "
        "usual. Cut off: the percentage that reached the limit on length."
    )
    rows = [
        [
            Cell(control),
            _cell(figures.get("obeyed")),
            _cell(figures.get("with_no_control")),
            Cell(f"{figures['ppl']:.1f}"),
            _cell(figures["cut_off"]),
        ]
        for control, figures in {"none": found["no_control"], **found["controls"]}.items()
    ]
    header = ["Control", "Obeyed ↑", "With no control", "PPL ↓", "Cut off ↓"]
    unchecked = [f"No checker knows {', '.join(found['unchecked'])}."] * bool(found["unchecked"])
    yield Table(f"Steering: {name}", caption, header, rows, unchecked)
    if axes := [
        [Cell("/".join(axis)), _cell(pair["ordered"]), _cell(pair["r"], 2)]
        for axis, pair in found["axes"].items()
    ]:
        caption = (
            "Ordered: the percentage of contexts in which the checker ranks the two poles' replies rightly; "
            "chance is at most 50. r: the correlation of the pole asked for with the checker's probability."
        )
        yield Table(f"Steering by axis: {name}", caption, ["Axis", "Ordered ↑", "r ↑"], axes)


def _cell(figure: Mapping[str, Any] | None, digits: int = 0) -> Cell:
    if figure is None:
        return Cell()
    low, high = figure["interval"]
    return Cell(f"{figure['value']:z.{digits}f}", (f"[{low:z.{digits}f}, {high:z.{digits}f}]",))
