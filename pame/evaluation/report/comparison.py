"""The table of figures, and the tables that test them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pame.evaluation.report.cells import value_cell
from pame.evaluation.report.changes import changes_table, why_apart
from pame.evaluation.report.cited import Cited
from pame.evaluation.report.controls import controls_table
from pame.evaluation.report.figures import FIGURES, USUAL, headings, of_emotion
from pame.evaluation.report.resampling import FEWEST_DIALOGUES, estimate
from pame.evaluation.report.rows import Row
from pame.evaluation.report.table import Cell, Table

FEW_DIALOGUES = 30


def compare(
    rows: Sequence[Row],
    reference: Row,
    cited: Sequence[Cited],
    split: str,
    columns: Sequence[str] | None,
    compact: bool,
) -> tuple[list[Table], list[str]]:
    """The tables that have a row, and the notes on them."""
    quoted = {key for row in cited for key in row.figures}
    wanted = columns or [key for key in FIGURES if key in USUAL or key in quoted]
    keys = [key for key in wanted if key in quoted or any(row.values(key) for row in rows)]
    ordered = [reference, *(row for row in rows if row is not reference)]
    apart = {row.name: _apart(row, ordered[:at], keys) for at, row in enumerate(ordered)}
    notes = [f"No row has {FIGURES[key].title}." for key in columns or () if key not in keys]
    notes += [note for name, reasons in apart.items() for note in _apart_notes(name, reasons)]
    notes += _row_notes(rows)

    extras = _counts(rows, keys) | ({} if columns or compact else _minutes(rows))
    best = {key: _best([row for row in rows if key not in apart[row.name]], key) for key in keys}
    lines = []
    for place, row in enumerate(rows):
        cells = {key: _compact(row, key, best[key]) if compact else _figure(row, key) for key in keys}
        counts = (column[place] for column in extras.values())
        lines.append([*_marked(row, cells, apart[row.name]), *counts])
    for paper in cited:
        figures = (Cell(paper.figures.get(key, "")) for key in keys)
        lines.append([Cell(f"{paper.system} ‡", (paper.source,)), *figures, *[Cell()] * len(extras)])
    table = Table(
        f"Figures on the {split} split",
        _caption(rows, keys, compact, any(apart.values()), bool(cited)),
        ["Run", *headings(keys), *extras],
        lines,
        glossary={FIGURES[key].title: FIGURES[key].explanation for key in keys},
    )
    tables = [table, changes_table(rows, reference, keys), controls_table(rows, keys)]
    return [table for table in tables if table.rows], notes


def _apart(row: Row, earlier: Sequence[Row], keys: Sequence[str]) -> dict[str, str]:
    """The figures that do not compare, and why. Each is held against the first row that has it."""
    reasons = {}
    for key in (key for key in keys if row.values(key)):
        other = next((other for other in earlier if other.values(key)), None)
        if other and (reason := why_apart(row, other, key)):
            reasons[key] = reason
    return reasons


def _apart_notes(name: str, reasons: Mapping[str, str]) -> list[str]:
    titles: dict[str, list[str]] = {}
    for key, reason in reasons.items():
        titles.setdefault(reason, []).append(FIGURES[key].title)
    return [f"{name} † ({', '.join(titles[reason])}): {reason}" for reason in titles]


def _marked(row: Row, cells: Mapping[str, Cell], apart: Collection[str]) -> list[Cell]:
    """Its name and figures. The name takes the mark if none of them compares."""
    name = Cell(row.name, (f"{len(row.seeds)} seeds",) if len(row.seeds) > 1 else ())
    if apart and all(key in apart for key, cell in cells.items() if cell.text):
        return [_with_mark(name), *cells.values()]
    return [name, *(_with_mark(cell) if key in apart else cell for key, cell in cells.items())]


def _with_mark(cell: Cell) -> Cell:
    return replace(cell, text=f"{cell.text} †")


def _row_notes(rows: Sequence[Row]) -> list[str]:
    """What holds for several rows is said once."""
    names: dict[str, list[str]] = {}
    for row in rows:
        for note in dict.fromkeys([*row.notes, *_few_dialogues(row)]):
            names.setdefault(note, []).append(row.name)
    return [f"{', '.join(names[note])}: {note}" for note in names]


def _few_dialogues(row: Row) -> list[str]:
    count = min((len(measure.parts) for measure in row.seeds[0].measures.values()), default=FEW_DIALOGUES)
    if count < FEWEST_DIALOGUES:
        return [f"An interval or a test needs {FEWEST_DIALOGUES} dialogues, and it has {count}."]
    return [f"With only {count} dialogues, the intervals are too narrow."] if count < FEW_DIALOGUES else []


def _caption(
    rows: Sequence[Row], keys: Sequence[str], compact: bool, any_apart: bool, any_cited: bool
) -> str:
    baselines = [row.name for row in rows if row.seeds[0].is_majority_class and of_emotion(keys)]
    sentences = {
        "↑ Higher is better, ↓ lower is better.": True,
        "Bold is the best system measured here, whether or not its lead is significant.": compact,
        "In brackets, 95% intervals over dialogues: by bootstrap, and for Dist-n by jackknife.": not compact,
        "A row of several seeds has their mean ± standard deviation.": any(len(r.seeds) > 1 for r in rows),
        "Replies are those that the rows share. Perplexity and emotion are over all of a run's turns.": any(
            len(row.replies) < row.seeds[0].scored["replies"] for row in rows if row.replies and row.runs
        ),
        f"The emotion figures of {', '.join(baselines)} are the majority class's.": baselines,
        "† Scored on other items, so not comparable.": any_apart,
        "‡ Cited, not measured here: its data and definitions may differ.": any_cited,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _counts(rows: Sequence[Row], keys: Sequence[str]) -> dict[str, list[Cell]]:
    """Of what each row was scored on. A model may have only labels, and a file has only replies."""
    counts = {
        "Replies": [len(row.replies) or row.seeds[0].scored["replies"] for row in rows],
        "Labels": [row.seeds[0].scored["labels"] for row in rows if of_emotion(keys)],
    }
    return {
        what: [Cell(f"{n:,}" if n else "") for n in found] for what, found in counts.items() if any(found)
    }


def _minutes(rows: Sequence[Row]) -> dict[str, list[Cell]]:
    seconds = [row.training_seconds() for row in rows]
    cells = [Cell(f"{np.mean(each) / 60:.1f}" if each else "") for each in seconds]
    return {"Training minutes": cells} if any(seconds) else {}


def _mean(values: Sequence[float]) -> str:
    spread = f" ± {np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
    return f"{np.mean(values):z.2f}{spread}"


def _figure(row: Row, key: str) -> Cell:
    if not (values := row.values(key)):
        return Cell()
    return Cell(_mean(values), value_cell(estimate(found)).details if (found := row.measures(key)) else ())


def _compact(row: Row, key: str, best: Sequence[str]) -> Cell:
    return Cell(_mean(values), strong=row.name in best) if (values := row.values(key)) else Cell()


def _best(rows: Sequence[Row], key: str) -> list[str]:
    """The names of the systems that lead, to the digits shown."""
    merits = {
        row.name: FIGURES[key].better * round(float(np.mean(values)), 2)
        for row in rows
        if not row.human and (values := row.values(key)) and np.isfinite(values).all()
    }
    contested = FIGURES[key].better and len(merits) > 1
    return [name for name, merit in merits.items() if contested and merit == max(merits.values())]
