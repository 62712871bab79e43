"""Training that overstates what each control does to the choice of words.

A control explains so little of a reply's loss that a small run learns to ignore it. So the words that are
typical of a reply's controls have their logits lowered for the loss, and the model learns to make up for it.
It then favours them by that much more than its corpus does, with no help in decoding.

Dimensions: C values of controls, V vocabulary.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from pame.data_modules.hindsight import Hindsight
from pame.dialogue import Controls
from pame.encoding.batch import Batch
from pame.encoding.tokens import NONE
from pame.encoding.tree import Tree
from pame.model.backbones.vocabulary import Offsets

PRIOR_COUNT = 10  # so that a rare word is typical of nothing
MOST_TYPICAL = 1.5  # in nats. Beyond it, a reply says "Congratulations" over and over.


class Emphasis:
    def __init__(self, trees: Sequence[Tree], hindsight: Hindsight, vocab_size: int, strength: float) -> None:
        self.hindsight, self.strength = hindsight, strength
        said: dict[str, list[np.ndarray]] = {}
        everything = []
        for tree in trees:
            turns, targets = tree.rows[tree.rows[:, -1] != NONE, -2:].T
            everything.append(targets)
            for branch in tree.branches:
                for value, _ in _shares(hindsight.of(branch)):
                    said.setdefault(value, []).append(targets[turns == branch.turn])
        usual = np.bincount(np.concatenate(everything), minlength=vocab_size)
        self.values = {value: number for number, value in enumerate(said)}
        self.table = torch.zeros(len(said), vocab_size)  # [C, V]: the log of how much likelier a token is
        for row, replies in zip(self.table, said.values(), strict=True):
            counts = np.bincount(np.concatenate(replies), minlength=vocab_size)
            ratios = (counts + PRIOR_COUNT) / (usual * counts.sum() / usual.sum() + PRIOR_COUNT)
            row.copy_(torch.from_numpy(np.log(ratios).clip(-MOST_TYPICAL, MOST_TYPICAL)))

    def __call__(self, batch: Batch) -> Offsets:
        """A reply with no control shown is learnt as it is."""
        weights = torch.zeros(len(batch.turns), len(self.values))
        for branch in batch.branches:
            if (shown := self.hindsight(branch)) != Controls():
                # Also a hidden emotion, or the words of a persona would crowd out those that suit the news.
                emotion = self.hindsight.of(branch).emotion
                for value, share in _shares(Controls(emotion, None, shown.intent, shown.persona)):
                    weights[branch.turn, self.values[value]] = -self.strength * share
        turns = batch.tokens.turn[batch.tokens.target != NONE]
        self.table = self.table.to(turns.device)
        return Offsets(weights.to(turns.device)[turns], self.table)


def _shares(controls: Controls) -> Iterator[tuple[str, float]]:
    """A whole type pushes about as hard as one letter."""
    if controls.emotion:
        yield f"emotion={controls.emotion}", 1
    if controls.intent:
        yield f"intent={controls.intent}", 1
    for letter in (letters := controls.persona or ""):
        yield f"persona={letter}", len(letters) ** -0.5
