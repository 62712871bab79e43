"""The linear classifier, its file, and the models that ship."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from pame.data_modules import empathetic_dialogues, iemocap, meld
from pame.errors import UserError
from pame.sentence_models.linear import FORMAT, INTENTS, SHIPPED, LinearClassifier, hashed, news_of
from pame.sentence_models.valence import VALENCE
from support.files import ROOT

PHRASES = {"ask": "was it the {}?", "cheer": "hooray for the {}!", "mourn": "alas, the poor {}."}
THINGS = ("kettle", "ladder", "parrot", "bicycle")
TEXTS = [phrase.format(thing) for phrase in PHRASES.values() for thing in THINGS]
TARGETS = [label for label in PHRASES for _ in THINGS]


@pytest.fixture
def saved(tmp_path):
    LinearClassifier.fit(TEXTS, TARGETS).save(path := tmp_path / "model.safetensors")
    return path


@pytest.mark.parametrize("count", [7, 11], ids=["two labels", "three labels"])
@pytest.mark.parametrize("weight", [None, "balanced"])
def test_probabilities_equal_scikit_learns(count, weight):
    texts, targets = TEXTS[:count], TARGETS[:count]
    model = LinearClassifier.fit(texts, targets, sorted(set(targets), reverse=True), 5, balanced=bool(weight))
    features = normalize(hashed(texts)[:, model.buckets])
    stock = LogisticRegression(C=5, class_weight=weight).fit(features, targets)
    np.testing.assert_allclose(model.probabilities(texts)[:, ::-1], stock.predict_proba(features), atol=1e-3)
    assert model.predict(texts) == targets


def test_punctuation_counts_and_case_and_curly_quotes_do_not():
    assert (hashed(["really?"]) != hashed(["really!"])).nnz
    assert not (hashed(["That\u2019s IT"]) != hashed(["that's it"])).nnz


def test_a_saved_model_answers_alike_and_holds_no_words(saved):
    model, loaded = LinearClassifier.fit(TEXTS, TARGETS), LinearClassifier.load(saved)
    assert loaded.labels == model.labels
    np.testing.assert_array_equal(loaded.probabilities([*TEXTS, ""]), model.probabilities([*TEXTS, ""]))
    assert loaded.predict([]) == []
    assert b"hooray" not in saved.read_bytes()


@pytest.mark.parametrize(
    ("change", "metadata", "message"),
    [
        ({}, None, "does not hold"),
        ({}, {FORMAT: "2"}, "Upgrade"),
        ({"biases": np.zeros(2, np.float32)}, {FORMAT: "1"}, "damaged"),
        ({"biases": np.full(3, np.nan, np.float32)}, {FORMAT: "1"}, "damaged"),
        ({"labels": np.array([255], np.uint8)}, {FORMAT: "1"}, "damaged"),
    ],
)
def test_a_damaged_file_is_refused(saved, change, metadata, message):
    save_file(load_file(saved) | change, other := saved.with_name("other"), metadata)
    with pytest.raises(UserError, match=message):
        LinearClassifier.load(other)


def test_a_short_or_missing_file_is_refused(saved):
    saved.write_bytes(saved.read_bytes()[:-9])
    with pytest.raises(UserError, match="cut short"):
        LinearClassifier.load(saved)
    with pytest.raises(UserError, match="No labeller at"):
        LinearClassifier.load(saved.with_name("absent"))


@pytest.mark.parametrize("name", SHIPPED[:2])
def test_the_shipped_intent_models_know_plain_cases(name):
    model = LinearClassifier.shipped(name)
    assert model.labels == (*INTENTS, "other")
    replies = ["Where did the parrot go?", "I'm so sorry about your parrot.", "Good luck at the regatta!"]
    assert model.predict(replies) == ["questioning", "sympathizing", "wishing"]


def test_news_is_good_bad_or_undecided():
    assert news_of(["That's lovely news!", "Oh no, your poor parrot.", "I see."]) == ["good", "bad", None]


def test_valence_names_only_emotions_of_the_corpora():
    assert set(VALENCE) <= {*empathetic_dialogues.LABELS, *meld.LABELS, *iemocap.CLASSES[6].values()}


def test_shipped_weights_are_small():
    assert max(path.stat().st_size for path in ROOT.glob("pame/*/*.safetensors")) < 500_000
