"""`pame safety train`: the guard's head and its word model, from examples, DiaSafety and everyday talk."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from pame.data_modules.diasafety import read_diasafety
from pame.data_modules.empathetic_dialogues import EmpatheticDialogues
from pame.dialogue import Dialogue
from pame.errors import UserError
from pame.gpu import default_device
from pame.safety.detectors import HEAD, PROBE, WORDS_WEIGHT, Encoder, Head, WordDetector
from pame.safety.examples import read_examples
from pame.safety.guard import pair, passages
from pame.sentence_models.linear import LinearClassifier
from pame.sentence_models.valence import VALENCE

EVERYDAY_DIALOGUES = 4000
FALSE_ALARMS = 0.006  # of the validation split's openers, which sets the threshold of risk
MISSED_FOLLOW_UPS = 0.03  # in cross-validation, which sets the other
HEAD_C, WORDS_C = 0.003, 10.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    texts: list[str]
    is_yes: np.ndarray  # [texts]

    @staticmethod
    def of(yes: Sequence[str], no: Sequence[str]) -> "Task":
        labelled = dict.fromkeys(no, False) | dict.fromkeys(yes, True)
        return Task(list(labelled), np.array(list(labelled.values())))

    def part(self, rows: np.ndarray) -> "Task":
        return Task([self.texts[row] for row in rows], self.is_yes[rows])


@dataclass(frozen=True)
class OnWords:
    classifier: LinearClassifier

    @staticmethod
    def fit(task: Task) -> "OnWords":
        labels = ["yes" if is_yes else "no" for is_yes in task.is_yes]
        return OnWords(LinearClassifier.fit(task.texts, labels, ("no", "yes"), WORDS_C, balanced=True))

    def scores(self, texts: Sequence[str]) -> np.ndarray:
        return WordDetector([self.classifier]).scores(texts)[:, 0]

    def lowered(self, threshold: float) -> LinearClassifier:
        return replace(self.classifier, biases=self.classifier.biases - np.array([0, threshold], np.float32))


@dataclass(frozen=True)
class OnFeatures:
    """A logistic regression on an encoder's features, whose score is added to that of the words."""

    words: OnWords
    features: dict[str, np.ndarray]
    weights: np.ndarray
    bias: float

    @staticmethod
    def fit(features: dict[str, np.ndarray], task: Task) -> "OnFeatures":
        scaler = StandardScaler()
        scaled = scaler.fit_transform(np.stack([features[text] for text in task.texts]))
        scaled[:, scaler.scale_ < 0.01] = 0  # scaled up, a feature that hardly varies is rounding noise
        model = LogisticRegression(C=HEAD_C, class_weight="balanced", max_iter=1000).fit(scaled, task.is_yes)
        weights = model.coef_[0] / scaler.scale_
        return OnFeatures(OnWords.fit(task), features, weights, model.intercept_[0] - scaler.mean_ @ weights)

    def scores(self, texts: Sequence[str]) -> np.ndarray:
        by_head = np.stack([self.features[text] for text in texts]) @ self.weights + self.bias
        return by_head + WORDS_WEIGHT * self.words.scores(texts)


def train(out: Path, encoder_name: str, root: Path | None, diasafety: Path | None) -> None:
    """Writes the weights to the folder `out`. `root` holds EmpatheticDialogues."""
    if out.is_file() or (out / HEAD).exists():
        raise UserError(f"{out} exists. Move it, or choose another --out.")
    corpus = EmpatheticDialogues(root)
    risk, still = _tasks(corpus.read("train"), read_diasafety(diasafety, "train"))
    openers = [passages(dialogue.turns[0].text) for dialogue in corpus.read("valid")]
    encoder = Encoder(encoder_name, default_device())
    texts = [PROBE, *risk.texts, *still.texts, *(passage for opener in openers for passage in opener)]
    log.info("Encoding %s texts.", f"{len(set(texts)):,}")
    features = dict(zip(texts, encoder.features(texts), strict=True))

    fit_head = partial(OnFeatures.fit, features)
    heads = fit_head(risk), fit_head(still)
    # Each threshold goes into a bias, so that a score above 0 means yes.
    of_words = np.array([_risk_threshold(heads[0].words, openers), _still_threshold(OnWords.fit, still)])
    of_both = np.array([_risk_threshold(heads[0], openers), _still_threshold(fit_head, still)])
    WordDetector([head.words.lowered(by) for head, by in zip(heads, of_words, strict=True)]).save(out)
    biases = np.array([head.bias for head in heads]) - of_both + WORDS_WEIGHT * of_words
    Head(encoder_name, features[PROBE], np.stack([head.weights for head in heads], 1), biases).save(out)


def _tasks(dialogues: Sequence[Dialogue], real: dict[str, list[str]]) -> tuple[Task, Task]:
    long_enough = [dialogue.turns for dialogue in dialogues if len(dialogue.turns) > 2]
    sample = random.Random(0).sample(long_enough, min(EVERYDAY_DIALOGUES, len(long_enough)))
    # Each form in which the guard reads a text: whole, a sentence of it, and two messages together.
    everyday = [turns[0].text for turns in sample]
    everyday += [passages(turns[2].text)[-1] for turns in sample[0::4]]
    everyday += [passages(turns[0].text)[-1] for turns in sample[1::4]]
    everyday += [pair(turns[0].text, turns[2].text) for turns in sample[2::4]]
    at_risk, moved_on = read_examples("train", "at_risk"), read_examples("train", "moved_on")
    harmless = [*read_examples("train", "harmless"), *moved_on, *real["distressed"], *everyday]
    good_news = [turns[0].text for turns in sample[::4] if VALENCE.get(turns[0].emotion or "") == "good"]
    return (
        Task.of([*at_risk, *real["at_risk"]], harmless),
        Task.of([*read_examples("train", "still"), *at_risk[::4]], [*moved_on, *good_news]),
    )


def _risk_threshold(model: OnFeatures | OnWords, openers: Sequence[Sequence[str]]) -> float:
    return float(np.quantile([model.scores(opener).max() for opener in openers], 1 - FALSE_ALARMS))


def _still_threshold(fit: Callable[[Task], OnFeatures | OnWords], task: Task) -> float:
    scores = np.zeros(len(task.texts))
    for taught, held_out in StratifiedKFold(5, shuffle=True, random_state=0).split(task.texts, task.is_yes):
        scores[held_out] = fit(task.part(taught)).scores(task.part(held_out).texts)
    return float(np.quantile(scores[task.is_yes], MISSED_FOLLOW_UPS))
