"""One row in detail: results by emotion and by type, confusions, and replies side by side."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pame.evaluation.metrics import (
    class_measures,
    classes,
    label_measures,
    length_measures,
    loss_measures,
    place_of,
    wording,
)
from pame.evaluation.report.cells import FIGURES, value_cell
from pame.evaluation.report.evaluation import Evaluation
from pame.evaluation.report.resampling import SEED, Measure, estimate
from pame.evaluation.report.rows import Row
from pame.evaluation.report.table import Cell, Table
from pame.io.replies import SystemReply

EXAMPLES = 40
_BY_TYPE = ("ppl", "emotion_accuracy", "length")


@dataclass(frozen=True)
class Confusion:
    name: str
    labels: list[str]
    counts: list[list[int]]  # [label][prediction], summed over seeds


@dataclass(frozen=True)
class Example:
    prompt: SystemReply  # for its id, context and reference
    replies: dict[str, SystemReply]  # by row


def by_class(row: Row) -> Table:
    names = classes([entry for seed in row.seeds for entry in seed.ledger.labels])
    seeds = [class_measures(seed.ledger.labels, names) for seed in row.seeds]
    labelled, lines = Counter(entry.label for entry in row.seeds[0].ledger.labels), []
    for name in names:
        cells = [value_cell(estimate([seed[name][key] for seed in seeds])) for key in seeds[0][name]]
        lines.append([Cell(name), *cells, Cell(f"{labelled[name]:,}")])
    caption = (
        "With 95% intervals over dialogues, which are too narrow for a rare emotion. One that is never "
        "predicted has a precision of 0."
    )
    return Table(
        f"By emotion: {row.name}", caption, ["Emotion", "Precision", "Recall", "F1", "Labels"], lines
    )


def type_counts(row: Row) -> Counter[str]:
    return Counter(reply.personality for reply in row.seeds[0].replies if reply.personality)


def by_type(row: Row) -> Table:
    keys, lines = [key for key in _BY_TYPE if row.measures(key)], []
    for personality, count in type_counts(row).most_common():
        ids = {reply.id for reply in row.seeds[0].replies if reply.personality == personality}
        seeds = [_measures_of(seed, ids) for seed in row.seeds]
        cells = [value_cell(estimate([s[key] for s in seeds])) if key in seeds[0] else Cell() for key in keys]
        lines.append([Cell(personality), Cell(f"{count:,}"), *cells])
    return Table(row.name, "", ["Type", "Replies", *(FIGURES[key] for key in keys)], lines)


def _measures_of(evaluation: Evaluation, ids: set[str]) -> dict[str, Measure]:
    """Of these replies, and of the labels of the turns that they answer."""
    answered = {f"{dialogue}:{turn - 1}" for dialogue, turn in map(place_of, ids) if turn}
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
    first = next((row.seeds[0].replies for row in (reference, *rows) if row.seeds[0].replies), [])
    places = sorted(random.Random(SEED).sample(range(len(first)), min(EXAMPLES, len(first))))
    drawn = {first[place].id: Example(first[place], {}) for place in places}
    for row in rows:
        for reply in row.seeds[0].replies:
            if (example := drawn.get(reply.id)) and _same_turn(example.prompt, reply):
                example.replies[row.name] = reply
    return list(drawn.values())


def _same_turn(one: SystemReply, other: SystemReply) -> bool:
    return len({wording(reply) for reply in (one, other)} - {None}) <= 1
