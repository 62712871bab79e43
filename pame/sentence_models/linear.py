"""Logistic regression on hashed words and word pairs: small enough to ship, and fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import as_file, files
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy.sparse import csr_matrix
from scipy.special import softmax
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from pame.errors import UserError, suggest
from pame.io.atomic import replacing
from pame.io.text import clean_text

INTENTS = (
    "questioning", "acknowledging", "agreeing", "consoling",
    "encouraging", "sympathizing", "suggesting", "wishing",
)  # fmt: skip
OTHER = "other"  # an emotion, or neutral
SHIPPED = ("intent_labeller", "intent_checker", "news_checker")
UNDECIDED = 0.1  # how near one half the chance of good news may be for a reply to suit neither kind

FORMAT = "pame-linear"
VERSION = 1  # covers the tensors, and how `hashed` splits and hashes
BUCKETS = 2**20
MIN_TEXTS = 3  # so that no weight points to one text
MAX_FEATURES = 20_000  # keeps nine labels under 500 kB
_CURE = "Write the file with `pame labellers train`."


@dataclass(frozen=True, eq=False)
class LinearClassifier:
    labels: tuple[str, ...]
    buckets: np.ndarray  # [features]; those that have weights
    weights: np.ndarray  # [features, labels]
    biases: np.ndarray  # [labels]

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, labels]"""
        return softmax(self.logits(texts), axis=1) if len(texts) else np.zeros((0, len(self.labels)))

    def logits(self, texts: Sequence[str]) -> np.ndarray:
        return normalize(hashed(texts)[:, self.buckets]) @ self.weights + self.biases

    def predict(self, texts: Sequence[str]) -> list[str]:
        return [self.labels[best] for best in self.probabilities(texts).argmax(axis=1)]

    @classmethod
    def fit(
        cls,
        texts: Sequence[str],
        targets: Sequence[str],
        labels: Sequence[str] = (),
        c: float = 1.0,
        balanced: bool = False,
    ) -> "LinearClassifier":
        """`labels` orders the targets, by default alphabetically. A lower `c` gives smaller weights.

        If `balanced`, each label counts alike however rare it is.
        """
        labels = tuple(labels or sorted(set(targets)))
        if absent := set(labels).difference(targets):
            raise UserError(f"No training text is labelled {', '.join(sorted(absent))}. Add some.")
        if len(labels) < 2:
            raise UserError("A classifier needs texts of at least two labels. Add some.")
        present = hashed(texts)
        counts = np.bincount(present.indices, minlength=BUCKETS)
        commonest = np.argsort(-counts, kind="stable")[:MAX_FEATURES]
        buckets = np.sort(commonest[counts[commonest] >= MIN_TEXTS])
        if not len(buckets):
            raise UserError(f"No word occurs in {MIN_TEXTS} training texts. Add texts.")
        model = LogisticRegression(C=c, class_weight="balanced" if balanced else None, max_iter=1000)
        model.fit(normalize(present[:, buckets]), [*map(labels.index, targets)])
        weights, biases = model.coef_, model.intercept_
        if len(labels) == 2:  # scikit-learn gives only the second label's score
            weights, biases = np.vstack([0 * weights, weights]), np.append(0, biases)
        # Rounded here, so that the model that is measured is the one that is saved.
        return cls(labels, buckets.astype(np.uint32), weights.T.astype(np.float16), biases.astype(np.float32))

    def save(self, path: Path) -> None:
        labels = np.frombuffer("\n".join(self.labels).encode(), np.uint8)
        tensors = {
            name: np.ascontiguousarray(part) for name, part in (vars(self) | {"labels": labels}).items()
        }
        with replacing(path) as partial:
            # One key: safetensors writes several in a random order, and equal weights should be equal bytes.
            partial.write_bytes(save(tensors, {FORMAT: str(VERSION)}))

    @classmethod
    def load(cls, path: Path) -> "LinearClassifier":
        tensors = _read_tensors(path)
        try:
            labels = tuple(tensors.pop("labels").tobytes().decode().split("\n"))
            if (model := cls(labels, **tensors))._is_whole():
                return model
        except (KeyError, TypeError, ValueError):
            pass
        raise UserError(f"{path} is damaged: its tensors are missing or out of range. {_CURE}")

    @staticmethod
    @cache
    def shipped(name: str) -> "LinearClassifier":
        if name not in SHIPPED:
            raise UserError(f"No labeller named {name!r} ships with PAME. {suggest(name, SHIPPED)}")
        with as_file(files("pame.sentence_models") / f"{name}.safetensors") as path:
            return LinearClassifier.load(path)

    def _is_whole(self) -> bool:
        return bool(
            self.buckets.dtype == np.uint32
            and self.buckets.max() < BUCKETS
            and self.weights.shape == (*self.buckets.shape, len(self.labels))
            and self.biases.shape == (len(self.labels),)
            and np.isfinite(self.weights).all()
            and np.isfinite(self.biases).all()
        )


def news_of(replies: Sequence[str], checker: LinearClassifier | None = None) -> list[str | None]:
    """Whether each reply sounds like an answer to "good" or to "bad" news, or None if it could be either."""
    checker = checker or LinearClassifier.shipped("news_checker")
    chances = checker.probabilities(replies)[:, checker.labels.index("good")]
    return [None if abs(good - 0.5) < UNDECIDED else "good" if good > 0.5 else "bad" for good in chances]


def hashed(texts: Sequence[str]) -> csr_matrix:
    """Whether each text has each bucket's token or pair of tokens: [texts, BUCKETS]."""
    vectorizer = HashingVectorizer(
        token_pattern=r"\w+(?:'\w+)*|[?!.,^]",
        ngram_range=(1, 2),
        n_features=BUCKETS,
        binary=True,
        norm=None,
        alternate_sign=False,
    )
    # "^" marks the start, where a word says most about the intent.
    return vectorizer.transform(f"^ {clean_text(text)}" for text in texts)


def _read_tensors(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise UserError(f"No labeller at {path}. Check the path, or run `pame labellers train`.")
    try:
        with safe_open(path, framework="numpy") as file:
            version = (file.metadata() or {}).get(FORMAT)
            if version is None:
                raise UserError(f"{path} does not hold a linear labeller. {_CURE}")
            if version != str(VERSION):
                raise UserError(
                    f"{path} has labeller format {version}, and this PAME reads format {VERSION}. "
                    "Upgrade PAME, or train the labeller again."
                )
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise UserError(f"{path} is cut short or is not a safetensors file ({error}). {_CURE}") from None
