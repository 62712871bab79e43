"""Four linear scores of a text's TF-IDF vector, kept up to date as the text grows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

Buckets = Sequence[int]  # a text's hashed words, in the order spoken


@dataclass(frozen=True, eq=False)
class Scorer:
    idf: np.ndarray  # [buckets]; 0 for a word that is not known
    weights: np.ndarray  # [axes, buckets]; positive for the axis's first letter

    def running(
        self, histories: Sequence[Sequence[Buckets]], counted: Iterable[Counter[int]] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Scores [texts, axes] and known words [texts] of each history, up to and with each of its texts.

        Each word adds its own change to the dot product and the squared norm, so nothing is read twice.
        `counted` has, for each history, the words that come before it.
        """
        sizes = [len(text) for history in histories for text in history]
        words = np.fromiter(chain.from_iterable(chain.from_iterable(histories)), np.int64)
        text_of_word = np.repeat(np.arange(len(sizes)), sizes)
        history_of_text = np.repeat(np.arange(len(histories)), [len(history) for history in histories])
        earlier = _earlier_repeats(history_of_text[text_of_word] * len(self.idf) + words)
        starts = np.zeros((len(histories), 2 + len(self.weights)))
        bounds = np.searchsorted(history_of_text[text_of_word], np.arange(len(histories) + 1))
        for number, counts in enumerate(counted):
            span = slice(bounds[number], bounds[number + 1])
            earlier[span] += np.fromiter((counts[word] for word in words[span].tolist()), np.int64)
            starts[number] = self._totals(counts)
        idf = self.idf[words]
        before, after = idf * _sublinear(earlier), idf * _sublinear(earlier + 1)
        changes = [idf > 0, after**2 - before**2, *(self.weights[:, words] * (after - before))]
        totals: np.ndarray = np.stack(
            [np.bincount(text_of_word, change, len(sizes)) for change in changes], axis=1
        )
        # One sum a history: subtracting from a single long sum would let rounding cross between them.
        for part in np.split(totals, np.flatnonzero(np.diff(history_of_text)) + 1):
            part.cumsum(axis=0, out=part)
        totals = totals + starts[history_of_text]
        known, squared_norms, products = totals[:, 0], totals[:, 1:2], totals[:, 2:]
        return products / np.sqrt(np.where(squared_norms > 0, squared_norms, 1)), known

    def _totals(self, counts: Counter[int]) -> list[float]:
        """Known words, the squared norm, and the dot product for each axis."""
        words, times = np.fromiter(counts, np.int64), np.fromiter(counts.values(), np.int64)
        values = self.idf[words] * _sublinear(times)
        return [times[self.idf[words] > 0].sum(), values @ values, *(self.weights[:, words] @ values)]


def _sublinear(counts: np.ndarray) -> np.ndarray:
    return (counts > 0) + np.log(np.maximum(counts, 1))


def _earlier_repeats(keys: np.ndarray) -> np.ndarray:
    """How often each key has occurred before its own place."""
    order = np.argsort(keys, kind="stable")
    repeats = np.empty_like(order)
    repeats[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return repeats
