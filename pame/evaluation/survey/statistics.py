"""Kappa, the sign test and a mean's interval. Each is None where it is undefined."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
from scipy import stats

from pame.errors import needing_extra

with needing_extra("survey"):
    from statsmodels.stats.inter_rater import fleiss_kappa


@dataclass(frozen=True)
class Agreement:
    kappa: float | None
    items: int  # that it rests on


@dataclass(frozen=True)
class SignTest:
    items_won: int
    items_lost: int
    items_tied: int
    p: float | None


def agreement(items: Sequence[Sequence[Hashable]]) -> Agreement:
    """Fleiss' kappa, from each item's answers. It needs equally many for each, so it takes the fullest."""
    raters = max(map(len, items), default=0)
    full = [answers for answers in items if len(answers) == raters > 1]
    categories = list(dict.fromkeys(answer for answers in full for answer in answers))
    if len(categories) < 2 or len(full) < 2:
        return Agreement(None, len(full))
    table = [[answers.count(category) for category in categories] for answers in full]
    return Agreement(float(fleiss_kappa(table)), len(full))


def sign_test(items: Iterable[Sequence[int]]) -> SignTest:
    """Exact and two-sided, from each item's differences, one a rater.

    Raters of one item judge the same two replies, so together they make one trial.
    """
    margins = [sum(differences) for differences in items]
    won, lost = sum(margin > 0 for margin in margins), sum(margin < 0 for margin in margins)
    p = float(stats.binomtest(won, won + lost).pvalue) if won + lost else None
    return SignTest(won, lost, margins.count(0), p)


def mean_interval(
    values: Sequence[float], least: float = -inf, most: float = inf
) -> tuple[float, float] | None:
    """Student's, at 95%, and within the scale."""
    if len(values) < 2:
        return None
    mean, half = np.mean(values), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return max(least, float(mean - half)), min(most, float(mean + half))
