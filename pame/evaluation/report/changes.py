"""How far each row is from the reference, and whether by more than chance."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from pame.evaluation.report.cells import LEVEL, change_cell
from pame.evaluation.report.figures import headings, of_emotion
from pame.evaluation.report.resampling import Estimate, change
from pame.evaluation.report.rows import Row
from pame.evaluation.report.table import Cell, Table

BY_SUBWORD = ("ppl", "ppl_reply")


def changes_table(rows: Sequence[Row], reference: Row, keys: Sequence[str]) -> Table:
    others, lines = [row for row in rows if row is not reference], []
    keys = [key for key in keys if reference.values(key) and any(row.values(key) for row in others)]
    for row in others:
        cells = [
            change_cell(found, _p_between_seeds(row.values(key), reference.values(key)))
            if (found := change_in(row, reference, key))
            else unpaired(row, reference, key)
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
    return Table(f"Change from {reference.name}", caption, ["Run", *headings(keys)], lines if keys else [])


def change_in(row: Row, reference: Row, key: str) -> Estimate | None:
    """None if either lacks the figure, or they were scored on different items."""
    if not (row.values(key) and reference.values(key)) or why_apart(row, reference, key):
        return None
    if (own := row.measures(key)) and (theirs := reference.measures(key)):
        return change(own, theirs)
    return Estimate(float(np.mean(row.values(key)) - np.mean(reference.values(key))))


def unpaired(row: Row, reference: Row, key: str) -> Cell:
    return Cell("other items" if row.values(key) and reference.values(key) else "")


def why_apart(row: Row, other: Row, key: str) -> str:
    """Why a figure that both have does not compare. Empty if it does."""
    if (own := row.measures(key)) and (theirs := other.measures(key)):
        if own[0].pairs_with(theirs[0]):
            return ""
        if key in BY_SUBWORD and not why_apart(row, other, "ppl_word"):
            return f"It has the replies in other subwords than {other.name}. Compare ppl_word instead."
        ids, their_ids = own[0].items.keys(), theirs[0].items.keys()
        how = f"{len(ids & their_ids):,} ids in common, of {len(ids):,} and {len(their_ids):,}"
        how = "the same ids, but other words or labels" if ids == their_ids else how
        return f"It was scored on other items than {other.name} ({how}), so their figures do not compare."
    what = "labels" if of_emotion([key]) else "replies"
    count, wanted = (side.seeds[0].scored[what] for side in (row, other))
    if count and wanted and count != wanted:
        return f"It has {count:,} {what} and {other.name} {wanted:,}, so their figures do not compare."
    return ""


def _p_between_seeds(own: Sequence[float], theirs: Sequence[float]) -> float | None:
    if min(len(own), len(theirs)) < 2 or not np.ptp(own) + np.ptp(theirs) > 0:
        return None
    sides = [part for side in (own, theirs) for part in (np.mean(side), np.std(side, ddof=1), len(side))]
    return float(stats.ttest_ind_from_stats(*sides, equal_var=False).pvalue)
