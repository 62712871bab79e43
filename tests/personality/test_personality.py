"""The indicator's masking, scores, calibration, figures and file."""

import os
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, brier_score_loss
from sklearn.utils.class_weight import compute_sample_weight

from pame.dialogue import AXES, TYPES
from pame.errors import UserError
from pame.personality.fitting import SCORER_C, fit, fit_scorer
from pame.personality.indicator import Indicator
from pame.personality.measuring import measure
from pame.personality.users import User, read_users, splits
from pame.personality.words import buckets, words

VOCABULARY = [f"w{a}{b}" for a in "abcdefgh" for b in "abcdefghklmnopqr"]
# Word n leans to the first or second letter of axis n % 4.
LEANINGS = np.array([[(n % 4 == axis) * (-1) ** (n // 4) for n in range(128)] for axis in range(4)])
TEXTS = ["I love this so much, thank you!", "The engine needs a new belt.", "Why would that follow?"]


def made_up_text(rng, name, length):
    signs = np.array([1 if axis[0] in name else -1 for axis in AXES])
    odds = np.exp(0.12 * signs @ LEANINGS)
    return " ".join(rng.choice(VOCABULARY, length, p=odds / odds.sum()))


def made_up_users(seed, count, first_letter_share=0.5, length=300):
    rng = np.random.default_rng(seed)
    names = ["".join(axis[int(rng.random() > first_letter_share)] for axis in AXES) for _ in range(count)]
    texts = [made_up_text(rng, name, length) for name in names]
    return [User(name, buckets(text)) for name, text in zip(names, texts, strict=True)], texts


@pytest.fixture(scope="module")
def skewed():
    """Trained where E, S, T and J are each three times as common as their opposites."""
    return fit(made_up_users(0, 500, first_letter_share=0.75)[0])


@pytest.mark.parametrize("name", TYPES)
def test_every_spelling_of_a_type_is_masked(name):
    forms = [
        "{}",
        "{}s",
        "{}'s",
        "{}\u2019s",
        "{}-A",
        "{}-t",
        "({})",
        "'{}'",
        "_{}_",
        "{}4w5",
        "an{}",
        "{}ness",
    ]
    spellings = [name, name.lower(), name.title()]
    for written in [form.format(spelling) for form in forms for spelling in spellings]:
        assert [word for word in words(f"we,{written}/go") if word != "w"] == ["we", "go"], written


@pytest.mark.parametrize(
    "name", ["xNFP", "INxx", "ExTJs", "E*T*", "Ni", "Fe's", "Ti-Se", "NiFe", "NFs", "STJ"]
)
def test_partial_types_and_functions_are_masked(name):
    assert words(f"we {name}. Go") == ["we", "go"]
    assert len(words(f"we {name}. Go", masked=False)) > 2


def test_ordinary_words_stay_and_links_go():
    text = "it is fine in nine sites isn't it next exit enter info tent set"
    assert words(f"{text} https://example.org/a?b=c www.example.org/d") == text.split()


def test_scores_equal_scikit_learns_on_every_prefix():
    users, texts = made_up_users(1, 80, first_letter_share=0.7, length=60)
    texts[0] += " rare"
    users[0] = replace(users[0], words=buckets(texts[0]))
    tfidf = TfidfVectorizer(sublinear_tf=True, min_df=3).fit(texts)
    rng = np.random.default_rng(1)
    histories = [
        [made_up_text(rng, "INFP", rng.integers(30)) + " rare" for _ in range(n)] for n in (6, 0, 1, 9)
    ]
    prefixes = [" ".join(history[: n + 1]) for history in histories for n in range(len(history))]

    scores, known = fit_scorer(users).running([list(map(buckets, history)) for history in histories])

    assert list(known) == [sum(word != "rare" for word in prefix.split()) for prefix in prefixes]
    for axis, score in zip(AXES, scores.T, strict=True):
        model = LogisticRegression(C=SCORER_C, class_weight="balanced", fit_intercept=False, tol=1e-8)
        model.fit(tfidf.transform(texts), [axis[0] in user.type for user in users])
        np.testing.assert_allclose(score, model.decision_function(tfidf.transform(prefixes)), atol=1e-4)


@pytest.mark.parametrize("length", [3, 20, 250])
def test_probabilities_match_the_true_posterior_under_an_even_prior(skewed, length):
    _, texts = made_up_users(length, 300, length=length)
    counts = np.array([[text.split().count(word) for word in VOCABULARY] for text in texts])
    truth = 1 / (1 + np.exp(-0.24 * counts @ LEANINGS.T))
    chances = np.array([prediction.first_letters for prediction in skewed.predict(texts)])
    assert chances.mean() == pytest.approx(0.5, abs=0.02)
    assert np.abs(chances - 0.5).mean() == pytest.approx(np.abs(truth - 0.5).mean(), rel=0.2)
    assert np.corrcoef(chances.ravel(), truth.ravel())[0, 1] > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_calibrating_on_noise_never_turns_the_scores_round(seed):
    rng = np.random.default_rng(seed)
    indicator = fit([User(name, buckets(" ".join(rng.choice(VOCABULARY, 30)))) for name in TYPES * 4])
    lengths = np.arange(1, 60)
    low, high = (indicator.calibration.probabilities(np.full((59, 4), score), lengths) for score in (-1, 1))
    assert (high > low).all()


@pytest.mark.parametrize("length", [10, None])
def test_figures_equal_scikit_learns(skewed, length):
    users, texts = made_up_users(2, 150, first_letter_share=0.3, length=40)
    size = length or 40
    cut = [" ".join(text.split()[start : start + size]) for text in texts for start in range(0, 40, size)]
    predictions = skewed.predict(cut)
    figures = measure(skewed, users, length)
    briers, errors = [], []
    for place, axis in enumerate(AXES):
        gold = np.repeat([axis[0] in user.type for user in users], 40 // size)
        guess = [axis[0] in prediction.type for prediction in predictions]
        assert figures.by_axis[axis] == pytest.approx(100 * balanced_accuracy_score(gold, guess), abs=0.01)
        chances = np.array([prediction.first_letters[place] for prediction in predictions])
        weights = compute_sample_weight("balanced", gold)
        briers.append(brier_score_loss(gold, chances, sample_weight=weights))
        gaps, _ = np.histogram(chances, bins=10, range=(0, 1), weights=weights * (chances - gold))
        errors.append(np.abs(gaps).sum() / weights.sum())
    assert figures.brier == pytest.approx(100 * np.mean(briers), abs=0.01)
    assert figures.calibration_error == pytest.approx(100 * np.mean(errors), abs=0.01)


def test_standard_error_agrees_with_a_bootstrap_over_users(skewed):
    users, _ = made_up_users(3, 100, length=40)
    draws = np.random.default_rng(3).integers(100, size=(150, 100))
    accuracies = [measure(skewed, [users[n] for n in draw], 10).balanced_accuracy for draw in draws]
    assert measure(skewed, users, 10).standard_error == pytest.approx(np.std(accuracies), rel=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_each_user_is_held_out_once_and_never_trained_on_there(seed):
    users, _ = made_up_users(seed, 103, length=8)
    parts = splits(users, seed)
    assert sorted(id(user) for _, fifth in parts for user in fifth) == sorted(map(id, users))
    for rest, fifth in parts:
        assert sorted(map(id, rest + fifth)) == sorted(map(id, users))


def test_text_without_a_known_word_gets_even_chances():
    for prediction in Indicator.load().predict(["", "INFP Ni", "42 \U0001f642", "qzxqzxq"]):
        assert set(prediction.probabilities.values()) == {0.5}
    assert Indicator.load().predict([]) == []


def test_saved_indicator_predicts_the_same(skewed, tmp_path):
    texts = made_up_users(4, 20, length=15)[1]
    replace(skewed, masked=False).save(tmp_path / "new" / "own.safetensors")
    loaded = Indicator.load(tmp_path / "new" / "own.safetensors")
    assert loaded.predict(texts) == skewed.predict(texts)
    assert not loaded.masked


@pytest.mark.parametrize(
    ("metadata", "changes", "message"),
    [
        ({"pame-indicator": "2"}, {}, "format 2.*Upgrade"),
        (None, {}, "does not hold a personality indicator"),
        ({"pame-indicator": "1"}, {"weights": np.zeros((4, 2), np.float32)}, "damaged"),
        ({"pame-indicator": "1"}, {"slopes": np.full((4, 6), np.nan, np.float32)}, "damaged"),
    ],
)
def test_newer_foreign_and_damaged_files_are_refused(skewed, tmp_path, metadata, changes, message):
    path = tmp_path / "own.safetensors"
    skewed.save(path)
    save_file(load_file(path) | changes, tmp_path / "changed.safetensors", metadata)
    with pytest.raises(UserError, match=f"changed.safetensors.*{message}"):
        Indicator.load(tmp_path / "changed.safetensors")


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_truncated_files_are_refused(skewed, tmp_path, kept):
    path = tmp_path / "own.safetensors"
    skewed.save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match="cut short"):
        Indicator.load(path)


def test_shipped_weights_are_small_and_ignore_type_names():
    assert len((files("pame.personality") / "indicator.safetensors").read_bytes()) < 3_000_000
    plain = Indicator.load().predict(TEXTS)
    assert Indicator.load().predict([f"ESTJ-A: {text} (Te)" for text in TEXTS]) == plain
    assert len({prediction.type for prediction in plain}) > 1


@pytest.mark.skipif("PAME_DATA" not in os.environ, reason="PAME_DATA does not point to the real corpora")
def test_shipped_weights_are_accurate_and_calibrated_on_their_held_out_users():
    _, held_out = splits(read_users(Path(os.environ["PAME_DATA"]) / "mbti" / "mbti_subset.csv"), seed=0)[0]
    short, whole = (measure(Indicator.load(), held_out, length) for length in (20, None))
    assert short.balanced_accuracy > 54
    assert short.calibration_error < 2
    assert 66 < whole.balanced_accuracy < 75  # more would mean that these users were trained on
