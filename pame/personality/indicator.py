"""Text -> MBTI type and probabilities, and the file that holds the weights."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import as_file, files
from itertools import islice, product
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from pame.dialogue import AXES
from pame.errors import UserError, suggest
from pame.io.atomic import replacing
from pame.personality.calibration import Calibration
from pame.personality.scorer import Scorer
from pame.personality.words import BUCKETS, buckets

FORMAT = "pame-indicator"
SURE = 0.8  # of a letter
VERSION = 1  # covers the tensors, and how words.py splits, masks and hashes
HALVES = ("first_half", "second_half")
_CURE = "Write the file with `pame personality train`."


@dataclass(frozen=True)
class Prediction:
    first_letters: tuple[float, ...]  # the chances of E, S, T and J
    known_words: int
    given: str = ""  # the letters that were stated, not guessed

    def stating(self, letters: str) -> "Prediction":
        """With the axes of `letters` certain."""
        chances = tuple(
            float(axis[0] in letters) if set(axis) & set(letters) else chance
            for axis, chance in zip(AXES, self.first_letters, strict=True)
        )
        return Prediction(chances, self.known_words, letters)

    @property
    def sure_letters(self) -> str:
        return "".join(letter for letter, chance in self.probabilities.items() if chance >= SURE)

    @property
    def type_chances(self) -> list[float]:
        """In the order of TYPES, with the axes taken as independent."""
        return [*map(math.prod, product(*((chance, 1 - chance) for chance in self.first_letters)))]

    @property
    def type(self) -> str:
        return "".join([axis[chance < 0.5] for axis, chance in zip(AXES, self.first_letters, strict=True)])

    @property
    def probabilities(self) -> dict[str, float]:
        """The chance of each of the eight letters."""
        chances = (both for chance in self.first_letters for both in (chance, 1 - chance))
        return dict(zip("".join(AXES), chances, strict=True))


@dataclass(frozen=True, eq=False)
class Indicator:
    scorer: Scorer
    calibration: Calibration
    masked: bool = True

    def predict(self, texts: Sequence[str]) -> list[Prediction]:
        return [only for [only] in self.predict_running([[text] for text in texts])]

    def predict_running(
        self, histories: Sequence[Sequence[str]], counted: Iterable[Counter[int]] = ()
    ) -> list[list[Prediction]]:
        """For each text of each history, the prediction from that text, the history's earlier ones, and
        the history's entry in `counted`."""
        words = [[buckets(text, self.masked) for text in history] for history in histories]
        scores, lengths = self.scorer.running(words, counted)
        chances = self.calibration.probabilities(scores, lengths)
        predictions = map(Prediction, map(tuple, chances.tolist()), map(int, lengths))
        return [list(islice(predictions, len(history))) for history in histories]

    def save(self, path: Path) -> None:
        known = np.flatnonzero(self.scorer.idf)
        tensors = {"idf": self.scorer.idf[known], "weights": self.scorer.weights[:, known]}
        tensors |= vars(self.calibration)
        tensors = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
        tensors |= {"buckets": known.astype(np.uint32), "masked": np.array(self.masked)}
        with replacing(path) as partial:
            # One key: safetensors writes several in a random order, and equal weights should be equal bytes.
            partial.write_bytes(save(tensors, {FORMAT: str(VERSION)}))

    @classmethod
    def load(cls, path: Path | None = None) -> "Indicator":
        """The indicator saved at `path`, or else the one that ships with the package."""
        if path is None:
            with as_file(files("pame.personality") / "indicator.safetensors") as shipped:
                return cls.load(shipped)
        tensors = _read_tensors(path)
        idf, weights = np.zeros(BUCKETS, np.float32), np.zeros((len(AXES), BUCKETS), np.float32)
        idf[tensors["buckets"]], weights[:, tensors["buckets"]] = tensors["idf"], tensors["weights"]
        calibration = Calibration(tensors["knots"], tensors["slopes"], tensors["offsets"])
        return cls(Scorer(idf, weights), calibration, bool(tensors["masked"]))

    @staticmethod
    @cache
    def shipped(name: str) -> "Indicator":
        """One of two that learnt from different users, so that one can check what the other labelled."""
        if name not in HALVES:
            raise UserError(f"No indicator named {name!r} ships with PAME. {suggest(name, HALVES)}")
        with as_file(files("pame.personality") / f"{name}.safetensors") as path:
            return Indicator.load(path)


def _read_tensors(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise UserError(f"No indicator file at {path}. Check the path, or run `pame personality train`.")
    try:
        with safe_open(path, framework="numpy") as file:
            version = (file.metadata() or {}).get(FORMAT)
            if version is None:
                raise UserError(f"{path} does not hold a personality indicator. {_CURE}")
            if version != str(VERSION):
                raise UserError(
                    f"{path} has indicator format {version}, and this PAME reads format {VERSION}. "
                    "Upgrade PAME, or train the indicator again."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise UserError(f"{path} is cut short or is not a safetensors file ({error}). {_CURE}") from None
    if not _is_whole(tensors):
        raise UserError(f"{path} is damaged: its tensors are missing or out of range. {_CURE}")
    return tensors


def _is_whole(tensors: dict[str, np.ndarray]) -> bool:
    axes, known, knots = len(AXES), np.size(tensors.get("idf", ())), np.size(tensors.get("knots", ()))
    shapes = {"buckets": (known,), "idf": (known,), "weights": (axes, known), "masked": ()}
    shapes |= {"knots": (knots,), "slopes": (axes, knots), "offsets": (axes, knots)}
    return (
        {name: tensor.shape for name, tensor in tensors.items()} == shapes
        and all(np.isfinite(tensor).all() for tensor in tensors.values())
        and bool((tensors["buckets"] < BUCKETS).all())
    )
