"""Fitting the indicator to users of known type."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression

from pame.dialogue import AXES
from pame.errors import UserError
from pame.personality.calibration import Calibration, knot_shares
from pame.personality.indicator import Indicator
from pame.personality.scorer import Scorer
from pame.personality.users import User, balanced_weights, excerpts, first_letters, splits
from pame.personality.words import BUCKETS

MIN_USERS_A_WORD = 3  # so that no weight points to one person
SCORER_C = 0.3
CALIBRATION_C = 1.0  # on scores of unit spread
KNOTS = 6
MIN_SLOPE = 1e-3


def fit(users: Sequence[User], seed: int = 0, masked: bool = True) -> Indicator:
    return Indicator(fit_scorer(users), _fit_calibration(users, seed), masked)


def fit_scorer(users: Sequence[User]) -> Scorer:
    """Logistic regression on each user's whole text."""
    rows = np.repeat(np.arange(len(users)), [len(user.words) for user in users])
    columns = np.concatenate([user.words for user in users])
    counts = csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(users), BUCKETS))
    known = np.flatnonzero(np.bincount(counts.indices) >= MIN_USERS_A_WORD)
    if not len(known):
        raise UserError(f"No word is used by {MIN_USERS_A_WORD} training users. Add users, or longer posts.")
    tfidf = TfidfTransformer(sublinear_tf=True)
    features = tfidf.fit_transform(counts[:, known])
    labels, balance = first_letters(users), balanced_weights(users) * len(users)
    idf, weights = np.zeros(BUCKETS, np.float32), np.zeros((len(AXES), BUCKETS), np.float32)
    idf[known] = tfidf.idf_
    for axis in range(len(AXES)):
        weights[axis, known] = _regress(features, labels[:, axis], balance[:, axis], SCORER_C)
    return Scorer(idf, weights)


def _fit_calibration(users: Sequence[User], seed: int) -> Calibration:
    """Fit on excerpts of each knot's length, each scored by a scorer that has not seen its user."""
    typical = np.median([len(user.words) for user in users])
    knots = np.unique(np.geomspace(1, typical, KNOTS).round()).astype(np.float32)
    scored: list[User] = []
    parts = []
    for rest, fold in splits(users, seed):
        scorer = fit_scorer(rest)
        for knot in knots:
            histories, owners = excerpts(fold, int(knot))
            parts.append((*scorer.running(histories), owners + len(scored), 1 / np.bincount(owners)[owners]))
        scored += fold
    scores, lengths, owners, share_of_user = map(np.concatenate, zip(*parts, strict=True))
    labels = first_letters(scored)[owners]
    balance = balanced_weights(scored)[owners] * share_of_user[:, None] * len(users)
    shares = knot_shares(knots, lengths)
    slopes, offsets = np.zeros((2, len(AXES), len(knots)), np.float32)
    for axis, score in enumerate(scores.T):
        spread = score.std() or 1.0
        features = np.hstack([shares * score[:, None] / spread, shares])
        fitted = _regress(features, labels[:, axis], balance[:, axis], CALIBRATION_C)
        slopes[axis], offsets[axis] = fitted[: len(knots)] / spread, fitted[len(knots) :]
    # A falling slope is noise from few users, and would turn the scorer's answers round.
    return Calibration(knots, np.maximum(slopes, MIN_SLOPE), offsets * (slopes > MIN_SLOPE))


def _regress(features: np.ndarray, labels: np.ndarray, weights: np.ndarray, c: float) -> np.ndarray:
    # No intercept: one that suits a thousand words would decide the letter of every short text.
    model = LogisticRegression(C=c, fit_intercept=False, tol=1e-6, max_iter=1000)
    return model.fit(features, labels, sample_weight=weights).coef_[0]
