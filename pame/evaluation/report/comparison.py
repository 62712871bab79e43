"""The three tables: figures, changes from the reference, and shuffled controls."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from pame.evaluation.report.cells import FIGURES, LEVEL, change_cell, signed, value_cell
from pame.evaluation.report.resampling import FEWEST_DIALOGUES, Estimate, change, estimate
from pame.evaluation.report.rows import Row
from pame.evaluation.report.table import Cell, Table

FEW_DIALOGUES = 30
# What a control is judged by, and the sign of a change for the worse. Sampled replies are too noisy.
_COSTS = {
    "ppl": ("perplexity", 1),
    "emotion_accuracy": ("emotion accuracy", -1),
    "emotion_weighted_f1": ("weighted F1", -1),
}


def compare(rows: Sequence[Row], reference: Row, split: str) -> tuple[list[Table], list[str]]:
    """The tables that have a row, and the notes on them."""
    keys = [key for key in FIGURES if any(row.values(key) for row in rows)]
    ordered = [reference, *(row for row in rows if row is not reference)]
    apart = {
        row.name: note for place, row in enumerate(ordered) if (note := _why_apart(row, ordered[:place]))
    }
    notes = [f"{name} †: {note}" for name, note in apart.items()]
    notes += [f"{row.name}: {note}" for row in rows for note in (*row.notes, *_few_dialogues(row))]
    tables = [_figures(rows, keys, split, apart), _changes(rows, reference, keys), _controls(rows, keys)]
    return [table for table in tables if table.rows], notes


def _why_apart(row: Row, earlier: Sequence[Row]) -> str:
    """Each figure is held against the first row that has it."""
    for key in FIGURES:
        other = next((other for other in earlier if other.measures(key)), None)
        if other and row.measures(key) and not row.measures(key)[0].pairs_with(other.measures(key)[0]):
            own, theirs = (side.measures(key)[0].items.keys() for side in (row, other))
            how = f"{len(own & theirs):,} ids in common, of {len(own):,} and {len(theirs):,}"
            how = "the same ids, but other words, labels or subwords" if own == theirs else how
            return f"It was scored on other items than {other.name} ({how}), so their figures do not compare."
    for what, count in _counts(row).items():
        other = next((other for other in earlier if what in _counts(other)), None)
        if other and count != (wanted := _counts(other)[what]):
            return f"It has {count:,} {what} and {other.name} {wanted:,}, so their figures do not compare."
    return ""


def _counts(row: Row) -> dict[str, int]:
    """Of what it was scored on. A model may have only labels, and a file has only replies."""
    counts = {"replies": row.seeds[0].reply_count, "labels": row.seeds[0].label_count}
    return {what: count for what, count in counts.items() if count}


def _few_dialogues(row: Row) -> list[str]:
    count = min((len(measure.parts) for measure in row.seeds[0].measures.values()), default=FEW_DIALOGUES)
    if count < FEWEST_DIALOGUES:
        return [f"An interval or a test needs {FEWEST_DIALOGUES} dialogues, and it has {count}."]
    return [f"With only {count} dialogues, its intervals are too narrow."] if count < FEW_DIALOGUES else []


def _figures(rows: Sequence[Row], keys: Sequence[str], split: str, apart: Mapping[str, str]) -> Table:
    lines, counted = [], [what for what in ("replies", "labels") if any(what in _counts(row) for row in rows)]
    for row in rows:
        seeds = (f"{len(row.seeds)} seeds",) if len(row.seeds) > 1 else ()
        name = Cell(f"{row.name} †" if row.name in apart else row.name, seeds)
        seconds = row.training_seconds()
        minutes = Cell(f"{np.mean(seconds) / 60:.1f}" if seconds else "")
        counts = (Cell(f"{_counts(row).get(what, 0):,}") for what in counted)
        lines.append([name, *(_figure(row, key) for key in keys), *counts, minutes])
    caption = "In brackets, 95% intervals over dialogues: by bootstrap, and for Dist-n by jackknife."
    if any(len(row.seeds) > 1 for row in rows):
        caption += " A row of several seeds has their mean, and after ± the standard deviation between them."
    if apart:
        caption += " † Scored on other items, so not comparable."
    header = ["Run", *(FIGURES[key] for key in keys), *map(str.capitalize, counted), "Training minutes"]
    return Table(f"Figures on the {split} split", caption, header, lines)


def _figure(row: Row, key: str) -> Cell:
    if not (values := row.values(key)):
        return Cell()
    spread = [f"±{np.std(values, ddof=1):.2f}"] if len(values) > 1 else []
    measures = row.measures(key)
    return value_cell(estimate(measures) if measures else Estimate(float(np.mean(values))), *spread)


def _change(row: Row, reference: Row, key: str) -> Estimate | None:
    """None if either lacks the figure, or they were scored on different items."""
    if not (row.values(key) and reference.values(key)):
        return None
    own, theirs = row.measures(key), reference.measures(key)
    if own and theirs:
        return change(own, theirs) if own[0].pairs_with(theirs[0]) else None
    if _why_apart(row, [reference]):
        return None
    return Estimate(float(np.mean(row.values(key)) - np.mean(reference.values(key))))


def _unpaired(row: Row, reference: Row, key: str) -> Cell:
    return Cell("other items" if row.values(key) and reference.values(key) else "")


def _changes(rows: Sequence[Row], reference: Row, keys: Sequence[str]) -> Table:
    keys = [key for key in keys if reference.values(key)]
    lines = []
    for row in (row for row in rows if row is not reference):
        cells = [
            change_cell(found, _p_between_seeds(row.values(key), reference.values(key)))
            if (found := _change(row, reference, key))
            else _unpaired(row, reference, key)
            for key in keys
        ]
        lines.append([Cell(row.name), *cells])
    caption = (
        f"Each run less {reference.name}, paired by dialogue, with its 95% interval and two-sided p. Bold: "
        f"p<{LEVEL}, not corrected for the number of tests. This compares these trained models, and another "
        "seed may move a figure further."
    )
    if len(reference.seeds) > 1 and sum(len(row.seeds) > 1 for row in rows) > 1:
        caption += " Seeds p is Welch's t-test between the two rows' seeds, and bold then needs both."
    return Table(f"Change from {reference.name}", caption, ["Run", *(FIGURES[key] for key in keys)], lines)


def _p_between_seeds(own: Sequence[float], theirs: Sequence[float]) -> float | None:
    if min(len(own), len(theirs)) < 2 or not np.ptp(own) + np.ptp(theirs) > 0:
        return None
    sides = [part for side in (own, theirs) for part in (np.mean(side), np.std(side, ddof=1), len(side))]
    return float(stats.ttest_ind_from_stats(*sides, equal_var=False).pvalue)


def _controls(rows: Sequence[Row], keys: Sequence[str]) -> Table:
    lines, findings = [], []
    keys = [key for key in keys if any(row.controls and row.values(key) for row in rows)]
    for row in rows:
        for signal, (shuffled, plain) in row.controls.items():
            changes = {key: found for key in keys if (found := _change(shuffled, plain, key))}
            cells = [change_cell(changes[k]) if k in changes else _unpaired(shuffled, plain, k) for k in keys]
            lines.append([Cell(f"{row.name}, {signal}"), *cells])
            findings.append(f"{row.name}: {_verdict(signal, changes)}")
    caption = (
        "Each run with one signal shuffled between turns, less the same run unshuffled, paired by dialogue. "
        "A model that uses the signal gets worse."
    )
    return Table("Shuffled controls", caption, ["Run, signal", *(FIGURES[k] for k in keys)], lines, findings)


def _verdict(signal: str, changes: Mapping[str, Estimate]) -> str:
    moves, costs = [], []
    for key, (name, worse) in _COSTS.items():
        if (found := changes.get(key)) and found.p is not None:
            moves.append("{} by {} {}".format(name, *signed(found)))
            if found.p < LEVEL and found.value * worse > 0:
                costs.append(name)
    if not moves:
        return (
            f"Shuffling {signal} cannot be tested. That takes enough dialogues, scored alike, with ledgers."
        )
    verdict = (
        f"has a measurable cost in {_listed(costs)}, so the model uses it"
        if costs
        else "costs nothing measurable, so there is no evidence that the model uses it"
    )
    return f"Shuffling {signal} {verdict}. It moves {_listed(moves)}."


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
