"""Scores -> probabilities: Platt scaling whose slope and offset depend on the length of the text."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Calibration:
    knots: np.ndarray  # [knots]; rising lengths, in known words
    slopes: np.ndarray  # [axes, knots]
    offsets: np.ndarray  # [axes, knots]

    def probabilities(self, scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The chance of each axis's first letter, [texts, axes]; one half where no word is known."""
        shares = knot_shares(self.knots, lengths)[:, None, :]
        logits = (shares * (scores[:, :, None] * self.slopes + self.offsets)).sum(axis=2)
        return (1 + np.tanh(logits / 2)) / 2


def knot_shares(knots: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each knot's share [texts, knots] of each length: linear in log length, constant past the last."""
    shares = [np.interp(np.log1p(lengths), np.log1p(knots), knot) for knot in np.eye(len(knots))]
    return np.stack(shares, axis=1) * (lengths > 0)[:, None]
