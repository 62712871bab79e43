"""Accuracy and calibration by text length. Each letter counts equally, as does each user within it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pame.dialogue import AXES
from pame.personality.indicator import Indicator
from pame.personality.users import User, balanced_weights, excerpts, first_letters

LENGTHS = (5, 20, 50, 200, None)
BINS = 10


@dataclass(frozen=True)
class Figures:
    """Percentages, averaged over the four axes."""

    words: int | None  # None for whole texts
    texts: int
    balanced_accuracy: float
    standard_error: float  # of that accuracy, over users
    by_axis: dict[str, float]
    confidence: float  # the mean chance given to the predicted letter
    calibration_error: float
    brier: float  # 25 for always saying one half


def measure(indicator: Indicator, users: Sequence[User], length: int | None) -> Figures:
    histories, owners = excerpts(users, length)
    chances = indicator.calibration.probabilities(*indicator.scorer.running(histories))
    labels = first_letters(users)[owners]
    weights = balanced_weights(users)[owners] / np.bincount(owners)[owners, None]
    right = (chances >= 0.5) == labels
    accuracies = (weights * right).sum(axis=0)
    first_recall = 2 * (weights * right * labels).sum(axis=0)
    recalls = np.where(labels, first_recall, 2 * accuracies - first_recall)
    # A user's excerpts are not independent, so their deviations are added up before squaring.
    deviations = np.bincount(owners, (weights * (right - recalls)).mean(axis=1))
    bins = np.minimum(chances * BINS, BINS - 1).astype(int) + BINS * np.arange(len(AXES))
    gaps = np.bincount(bins.ravel(), (weights * (chances - labels)).ravel())
    return Figures(
        words=length,
        texts=len(owners),
        balanced_accuracy=_percent(accuracies.mean()),
        standard_error=_percent(np.linalg.norm(deviations)),
        by_axis=dict(zip(AXES, map(_percent, accuracies), strict=True)),
        confidence=_percent(np.average(np.maximum(chances, 1 - chances), weights=weights)),
        calibration_error=_percent(np.abs(gaps).sum() / len(AXES)),
        brier=_percent(np.average((chances - labels) ** 2, weights=weights)),
    )


def _percent(share: float | np.floating) -> float:
    return round(100 * float(share), 2)
