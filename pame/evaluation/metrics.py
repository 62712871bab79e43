"""Every figure's one definition, for training, `evaluate`, `score` and the report.

Each is a formula over counts by dialogue, so it depends on no batch or rank, and can be resampled.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics import BLEU

from pame.evaluation.ledger import LabelEntry, ReplyEntry
from pame.evaluation.normalising import wording
from pame.io.replies import SystemReply

Array = NDArray[np.float64]
Figures = dict[str, float | int | None]
BLEU_ORDERS = {"bleu1": 1, "bleu2": 2, "bleu3": 3, "bleu": 4}


@dataclass(frozen=True)
class Measure:
    """One figure of one evaluation, as a formula over totals."""

    items: Mapping[str, object]  # for each id, what it was scored against, or None if that is unknown
    totals: Array  # [column]
    parts: Array  # [dialogue, column], sorted by name: what the totals lose without that dialogue
    formula: Callable[[Array], Array]  # [..., column] -> [...]
    additive: bool = True  # a count of distinct things is not: a dialogue drawn twice adds nothing to it
    columns: Sequence[tuple[int, str]] = ()  # their sorted names, where they depend on what was predicted
    data: str | None = None  # a digest of the dialogues, if that is known

    @property
    def value(self) -> float:
        return float(self.formula(self.totals))

    def aligned_with(self, other: "Measure") -> "Measure":
        """The same figure, with zeros in the columns that only `other` has."""
        if self.columns == other.columns:
            return self
        columns = sorted({*self.columns, *other.columns})
        parts = np.zeros((len(self.parts), len(columns)))
        parts[:, [*map(columns.index, self.columns)]] = self.parts
        return replace(self, totals=parts.sum(0), parts=parts, columns=columns)

    def pairs_with(self, other: "Measure") -> bool:
        return (
            len(self.parts) == len(other.parts)
            and len({self.data, other.data} - {None}) <= 1
            and self.items.keys() == other.items.keys()
            and all(
                a == b or None in (a, b) for a, b in ((self.items[id], other.items[id]) for id in self.items)
            )
        )


def values(measures: Mapping[str, Measure]) -> Figures:
    return {name: measure.value for name, measure in measures.items()}


def loss_figures(entries: Sequence[ReplyEntry]) -> Figures:
    loss, subwords = math.fsum(e.loss for e in entries), sum(e.subwords for e in entries)
    mean: Figures = {"reply_loss": loss / subwords if entries else None}
    return mean | values(loss_measures(entries)) | {"replies": len(entries)}


def class_figures(entries: Sequence[LabelEntry]) -> dict[str, dict[str, Figures]]:
    labelled, measures = Counter(entry.label for entry in entries), class_measures(entries, classes(entries))
    figures = {name: values(measures[name]) | {"labelled": labelled[name]} for name in measures}
    return {"emotion_classes": figures} if figures else {}


def distinct_figures(replies: Sequence[str]) -> Figures:
    return {f"dist{n}": _distinct({}, [""] * len(replies), replies, n).value for n in (1, 2)}


@cache  # it remembers the texts that it has tokenised
def bleu_metric(by_sentence: bool) -> BLEU:
    """Lower-cased, as many systems write no capitals. Its signature counts the references: one a reply."""
    return BLEU(lowercase=True, force=True, effective_order=by_sentence, references=[["."]])


@cache
def _rouge_scorer() -> Any:
    from rouge_score.rouge_scorer import RougeScorer  # late, as training needs no NLTK
    from rouge_score.tokenizers import DefaultTokenizer

    # Left to choose its tokenizer, it says so through the root logger, and gives that a handler.
    return RougeScorer(["rougeL"], tokenizer=DefaultTokenizer(use_stemmer=False))


def place_of(id: str) -> tuple[str, int | None]:
    """A reply's dialogue and turn. An id of another form than `dialogue:turn` is a dialogue of its own."""
    dialogue, _, turn = id.rpartition(":")
    return (dialogue, int(turn)) if dialogue and turn.isdecimal() else (id, None)


def answered_turn(id: str) -> str:
    """The id of the turn that a reply answers. Empty if its own id does not tell."""
    dialogue, turn = place_of(id)
    return f"{dialogue}:{turn - 1}" if turn else ""


def loss_measures(entries: Sequence[ReplyEntry]) -> dict[str, Measure]:
    if not entries:
        return {}
    dialogues = [entry.dialogue for entry in entries]
    words = {entry.id: entry.words for entry in entries}
    # Perplexities by subword compare only under one tokenizer.
    subwords = {entry.id: (entry.words, entry.subwords) for entry in entries}
    return {
        "ppl": _summed(subwords, dialogues, [(e.loss, e.subwords) for e in entries], _perplexity),
        "ppl_word": _summed(words, dialogues, [(e.loss, e.words) for e in entries], _perplexity),
        "ppl_reply": _summed(subwords, dialogues, [(e.loss / e.subwords, 1) for e in entries], _perplexity),
    }


def label_measures(entries: Sequence[LabelEntry]) -> dict[str, Measure]:
    if not entries:
        return {}
    accuracy = _class_counts(entries, classes(entries))
    return {
        "emotion_accuracy": accuracy,
        "emotion_weighted_f1": replace(accuracy, formula=_weighted_f1),
        "emotion_macro_f1": replace(accuracy, formula=_macro_f1),
    }


def classes(entries: Sequence[LabelEntry]) -> list[str]:
    """As scikit-learn has them: any that is a label or a prediction."""
    return sorted({name for entry in entries for name in (entry.label, entry.predicted)})


def class_measures(entries: Sequence[LabelEntry], names: Sequence[str]) -> dict[str, dict[str, Measure]]:
    """Over one class alone, accuracy is its recall, and the mean F1 its own."""
    formulas = {"precision": _precision, "recall": _accuracy, "f1": _macro_f1}
    counts = {name: _class_counts(entries, [name]) for name in names}
    return {name: {key: replace(counts[name], formula=formulas[key]) for key in formulas} for name in names}


def mean_measure(replies: Sequence[SystemReply], scores: Sequence[float]) -> Measure:
    """The mean of a score for each reply."""
    counts = [(score, 1) for score in scores]
    return _summed(_references(replies), _dialogues(replies), counts, _ratio)


def length_measures(replies: Sequence[SystemReply]) -> dict[str, Measure]:
    return {"length": mean_measure(replies, [len(r.text.split()) for r in replies])} if replies else {}


def text_measures(replies: Sequence[SystemReply]) -> dict[str, Measure]:
    if not replies:
        return {}
    said = _references(replies), _dialogues(replies), [reply.verbatim for reply in replies]
    measures = {f"dist{n}": _distinct(*said, n) for n in (1, 2)} | length_measures(replies)
    pairs = [(reply.text, reply.reference) for reply in replies if reply.reference is not None]
    if len(pairs) == len(replies):
        metric = bleu_metric(by_sentence=True)
        scores = [metric.sentence_score(text, [reference]) for text, reference in pairs]
        counts = [(score.sys_len, score.ref_len, *score.counts, *score.totals) for score in scores]
        bleu = _summed(_references(replies), _dialogues(replies), counts, _bleu)
        measures |= {key: replace(bleu, formula=partial(_bleu, order=n)) for key, n in BLEU_ORDERS.items()}
        overlaps = [_rouge_scorer().score(reference, text)["rougeL"] for text, reference in pairs]
        measures["rouge_l"] = mean_measure(replies, [100 * overlap.fmeasure for overlap in overlaps])
    return measures


def _class_counts(entries: Sequence[LabelEntry], names: Sequence[str]) -> Measure:
    """Accuracy, from how often each of the sorted `names` was right, was the label, and was predicted."""
    gold = np.array([entry.label for entry in entries])[:, None] == np.array(names)
    predicted = np.array([entry.predicted for entry in entries])[:, None] == np.array(names)
    items, dialogues = {entry.id: entry.label for entry in entries}, [entry.dialogue for entry in entries]
    measure = _summed(items, dialogues, np.hstack([gold & predicted, gold, predicted]), _accuracy)
    return replace(measure, columns=[*product(range(3), names)])


def _dialogues(replies: Sequence[SystemReply]) -> list[str]:
    return [place_of(reply.id)[0] for reply in replies]


def _references(replies: Sequence[SystemReply]) -> dict[str, str | None]:
    return {reply.id: wording(reply.reference) for reply in replies}


def _summed(
    items: Mapping[str, object],
    dialogues: Sequence[str],
    counts: Sequence[Sequence[float]] | Array,
    formula: Callable[[Array], Array],
) -> Measure:
    """`dialogues` and `counts` have a row for each item."""
    names, places = np.unique(dialogues, return_inverse=True)
    parts = np.zeros((len(names), len(counts[0])))
    np.add.at(parts, places, np.asarray(counts, dtype=float))
    return Measure(items, parts.sum(0), parts, formula)


def _distinct(items: Mapping[str, object], dialogues: Sequence[str], texts: Sequence[str], n: int) -> Measure:
    """Distinct n-grams / all n-grams, x100, of lower-cased words. No n-gram spans two replies."""
    said: dict[str, list[tuple[str, ...]]] = {}
    for dialogue, words in zip(dialogues, (text.lower().split() for text in texts), strict=True):
        said.setdefault(dialogue, []).extend(tuple(words[at : at + n]) for at in range(len(words) - n + 1))
    spread = Counter(gram for grams in said.values() for gram in set(grams))
    parts = [
        (100 * sum(spread[gram] == 1 for gram in set(said[name])), len(said[name])) for name in sorted(said)
    ]
    totals = np.array([100 * len(spread), sum(map(len, said.values()))], dtype=float)
    return Measure(items, totals, np.array(parts, dtype=float), _ratio, additive=False)


def _ratio(totals: Array) -> Array:
    return totals[..., 0] / np.maximum(1, totals[..., 1])


def _perplexity(totals: Array) -> Array:
    return np.exp(_ratio(totals))


def _accuracy(totals: Array) -> Array:
    right, gold, _ = np.split(totals, 3, axis=-1)
    return 100 * right.sum(-1) / np.maximum(1, gold.sum(-1))


def _precision(totals: Array) -> Array:
    right, _, predicted = np.split(totals, 3, axis=-1)
    return 100 * right.sum(-1) / np.maximum(1, predicted.sum(-1))


def _weighted_f1(totals: Array) -> Array:
    right, gold, predicted = np.split(totals, 3, axis=-1)
    return 100 * (gold * 2 * right / np.maximum(1, gold + predicted)).sum(-1) / gold.sum(-1)


def _macro_f1(totals: Array) -> Array:
    right, gold, predicted = np.split(totals, 3, axis=-1)
    present = np.count_nonzero(gold + predicted, axis=-1)
    return 100 * (2 * right / np.maximum(1, gold + predicted)).sum(-1) / np.maximum(1, present)


def _bleu(totals: Array, order: int = 4) -> Array:
    """sacrebleu's corpus score with its default smoothing, for thousands of resamples at once."""
    length, wanted = totals[..., 0], totals[..., 1]
    matched, possible = totals[..., 2 : 2 + order], totals[..., 6 : 6 + order]
    smoothed = np.where(matched > 0, matched, 0.5 ** np.cumsum(matched == 0, axis=-1))
    precision = np.exp(np.log(smoothed / np.maximum(1, possible)).mean(-1))
    brevity = np.exp(np.minimum(0, 1 - wanted / np.maximum(1, length)))
    return np.where(matched.any(-1) & possible.all(-1), 100 * brevity * precision, 0)
