"""One row in detail: results by emotion and by type, confusions, and replies side by side."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pame.evaluation.metrics import (
    answered_turn,
    class_measures,
    classes,
    label_measures,
    length_measures,
    loss_measures,
)
from pame.evaluation.normalising import wording
from pame.evaluation.report.cells import value_cell
from pame.evaluation.report.evaluation import Evaluation
from pame.evaluation.report.figures import headings
from pame.evaluation.report.resampling import SEED, Measure, estimate
from pame.evaluation.report.rows import Row
from pame.evaluation.report.table import Cell, Table
from pame.io.replies import SystemReply

EXAMPLES = 40
FEW_CLASSES = 10  # a table or a matrix of more is not taken in at a glance
TOP_CONFUSIONS = 10
_BY_TYPE = ("ppl", "emotion_accuracy", "length")


@dataclass(frozen=True)
class Confusion:
    name: str
    labels: list[str]
    counts: list[list[int]]  # [label][prediction], summed over seeds

    @property
    def is_large(self) -> bool:
        return len(self.labels) > FEW_CLASSES


@dataclass(frozen=True)
class Example:
    prompt: SystemReply  # for its id, context and reference
    replies: dict[str, SystemReply]  # by row


def emotion_tables(row: Row) -> list[Table]:
    matrix = confusion(row)
    listed = [_top_confusions(matrix)] if matrix.is_large and not row.seeds[0].is_majority_class else []
    return [*listed, _by_class(row)]


def _top_confusions(matrix: Confusion) -> Table:
    mistakes = [
        (label, predicted, count, 100 * count / sum(counts))
        for label, counts in zip(matrix.labels, matrix.counts, strict=True)
        for predicted, count in zip(matrix.labels, counts, strict=True)
        if count and predicted != label
    ]
    mistakes.sort(key=lambda mistake: -mistake[2])
    lines = [
        [Cell(f"{label} as {predicted}"), Cell(f"{count:,}"), Cell(f"{share:.1f}")]
        for label, predicted, count, share in mistakes[:TOP_CONFUSIONS]
    ]
    caption = "The commonest mistakes, summed over seeds: a turn's label, and what was predicted for it."
    return Table(f"Top confusions: {matrix.name}", caption, ["Mistake", "Turns ↓", "% of the label ↓"], lines)


def _by_class(row: Row) -> Table:
    names = classes([entry for seed in row.seeds for entry in seed.ledger.labels])
    seeds = [class_measures(seed.ledger.labels, names) for seed in row.seeds]
    labelled, lines = Counter(entry.label for entry in row.seeds[0].ledger.labels), []
    for name in names:
        cells = [value_cell(estimate([seed[name][key] for seed in seeds])) for key in seeds[0][name]]
        lines.append([Cell(name), *cells, Cell(f"{labelled[name]:,}")])
    caption = (
        "Precision is the percentage of an emotion's predictions that are right, recall that of its labels "
        "that are found, and F1 their harmonic mean. One that is never predicted has a precision of 0. The "
        "95% intervals, over dialogues, are too narrow for a rare emotion."
    )
    header = ["Emotion", "Precision ↑", "Recall ↑", "F1 ↑", "Labels"]
    return Table(f"By emotion: {row.name}", caption, header, lines, folded=len(names) > FEW_CLASSES)


def type_counts(row: Row) -> Counter[str]:
    return Counter(reply.personality for reply in row.replies if reply.personality)


def by_type(row: Row) -> Table:
    keys, lines = [key for key in _BY_TYPE if row.measures(key)], []
    for personality, count in type_counts(row).most_common():
        ids = {reply.id for reply in row.replies if reply.personality == personality}
        seeds = [_measures_of(seed, ids) for seed in row.seeds]
        cells = [value_cell(estimate([s[key] for s in seeds])) if key in seeds[0] else Cell() for key in keys]
        lines.append([Cell(personality), Cell(f"{count:,}"), *cells])
    return Table(row.name, "", ["Type", "Replies", *headings(keys)], lines)


def _measures_of(evaluation: Evaluation, ids: set[str]) -> dict[str, Measure]:
    """Of these replies, and of the labels of the turns that they answer."""
    answered = set(map(answered_turn, ids))
    return (
        loss_measures([entry for entry in evaluation.ledger.replies if entry.id in ids])
        | label_measures([entry for entry in evaluation.ledger.labels if entry.id in answered])
        | length_measures([reply for reply in evaluation.replies if reply.id in ids])
    )


def confusion(row: Row) -> Confusion:
    pairs = Counter((entry.label, entry.predicted) for seed in row.seeds for entry in seed.ledger.labels)
    labels = sorted({label for pair in pairs for label in pair})
    return Confusion(
        row.name, labels, [[pairs[label, predicted] for predicted in labels] for label in labels]
    )


def examples(rows: Sequence[Row], reference: Row) -> list[Example]:
    """Drawn at random. A row appears where it has the id, unless its reference shows another turn."""
    rows = [row for row in rows if not row.human]  # each example has its reference
    first = next((row.replies for row in (reference, *rows) if row.replies), [])
    places = sorted(random.Random(SEED).sample(range(len(first)), min(EXAMPLES, len(first))))
    drawn = {first[place].id: Example(first[place], {}) for place in places}
    for row in rows:
        for reply in row.replies:
            if (example := drawn.get(reply.id)) and _same_turn(example.prompt, reply):
                example.replies[row.name] = reply
    return list(drawn.values())


def _same_turn(one: SystemReply, other: SystemReply) -> bool:
    return len({wording(reply.reference) for reply in (one, other)} - {None}) <= 1
