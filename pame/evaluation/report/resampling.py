"""Intervals and paired tests. The unit is the dialogue, as the turns of one are not independent."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from scipy import stats

from pame.evaluation.metrics import Array, Measure

RESAMPLES = 2000
SEED = 0
FEWEST_DIALOGUES = 5  # for an interval or a test


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None = None  # 95%
    p: float | None = None  # two-sided, for a change


def estimate(seeds: Sequence[Measure]) -> Estimate:
    """The mean over seeds, which were scored on the same items."""
    value = _mean(seeds)
    if not _enough(seeds[0], value):
        return Estimate(value)
    return Estimate(value, _interval(value, _replicates(seeds), seeds[0].additive, least=0))


def change(seeds: Sequence[Measure], reference: Sequence[Measure]) -> Estimate:
    """The mean of `seeds` less that of `reference`. Both sides meet the same resampled dialogues."""
    assert seeds[0].pairs_with(reference[0])
    value, additive = _mean(seeds) - _mean(reference), seeds[0].additive
    if not _enough(seeds[0], value):
        return Estimate(value)
    replicates = _replicates(seeds) - _replicates(reference)
    p = _permutation_p(value, seeds, reference) if additive else _jackknife_p(value, replicates)
    return Estimate(value, _interval(value, replicates, additive, least=-100), p)


def _mean(seeds: Sequence[Measure]) -> float:
    return float(np.mean([seed.value for seed in seeds]))


def _enough(measure: Measure, value: float) -> bool:
    return len(measure.parts) >= FEWEST_DIALOGUES and bool(np.isfinite(value))


def _replicates(seeds: Sequence[Measure]) -> Array:
    """The figure on each bootstrap resample or, if it is not additive, without each dialogue in turn."""
    totals = (_draws(len(m.parts)) @ m.parts if m.additive else m.totals - m.parts for m in seeds)
    return np.mean([seed.formula(total) for seed, total in zip(seeds, totals, strict=True)], axis=0)


def _interval(value: float, replicates: Array, additive: bool, least: float) -> tuple[float, float]:
    """A resample is a possible figure. The jackknife's ends need not be, and are cut to a percentage's."""
    if additive:
        low, high = np.percentile(replicates, [2.5, 97.5])
        return float(low), float(high)
    margin = float(stats.t.ppf(0.975, len(replicates) - 1)) * _jackknife_error(replicates)
    return max(least, value - margin), min(100, value + margin)


def _jackknife_error(replicates: Array) -> float:
    return float(np.sqrt((len(replicates) - 1) * replicates.var()))


def _jackknife_p(value: float, replicates: Array) -> float:
    if not (error := _jackknife_error(replicates)):
        return float(value == 0)
    return float(2 * stats.t.sf(abs(value) / error, len(replicates) - 1))


def _permutation_p(observed: float, seeds: Sequence[Measure], reference: Sequence[Measure]) -> float:
    """The share of ways to swap whole dialogues between the sides that leaves a gap at least as wide."""
    swaps = _swaps(len(seeds[0].parts))
    gaps = []
    for own, theirs in product(seeds, reference):
        one, other = own.aligned_with(theirs), theirs.aligned_with(own)
        moved = swaps @ (other.parts - one.parts)
        gaps.append(one.formula(one.totals + moved) - other.formula(other.totals - moved))
    return float(np.mean(np.abs(np.mean(gaps, axis=0)) >= abs(observed) - 1e-9))


@lru_cache(maxsize=2)
def _draws(dialogues: int) -> Array:
    """[resample, dialogue]: how often it was drawn."""
    drawn = np.random.default_rng(SEED).integers(dialogues, size=(RESAMPLES, dialogues))
    drawn += dialogues * np.arange(RESAMPLES)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


@lru_cache(maxsize=2)
def _swaps(dialogues: int) -> Array:
    """[way, dialogue]: 1 where the sides swap. Every way if there are few. The first swaps nothing."""
    if dialogues <= np.log2(RESAMPLES):
        return np.array(list(product((0.0, 1.0), repeat=dialogues)))
    swaps = np.random.default_rng(SEED).integers(2, size=(RESAMPLES, dialogues)).astype(float)
    swaps[0] = 0
    return swaps
