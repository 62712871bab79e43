"""The two ways to score a text for the guard: a model of words, alone or with a head on an encoder.

Each gives a text two scores, and a score above 0 means yes:

    RISK    Its writer may harm themselves.
    STILL   Given that they have just said so, the text does not leave that behind.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from transformers import AutoModel

from pame.cpu import pack_weights
from pame.errors import UserError, first_line
from pame.io.atomic import replacing
from pame.io.hub import cached_or_reachable
from pame.io.versioned import check_format
from pame.sentence_models.linear import LinearClassifier
from pame.sentence_models.pretrained import Pretrained

RISK, STILL = 0, 1
SHIPPED = Path(__file__).with_name("weights")
FORMAT = 1  # covers the head's tensors, and how `Encoder` pools
HEAD = "head.safetensors"
WORD_FILES = ("risk_words.safetensors", "still_words.safetensors")
POOLED_DEPTHS = (3 / 6, 4 / 6, 5 / 6, 1)  # the last layer alone misses more indirect messages
WORDS_WEIGHT = 0.5  # beside the head's score, which a plain word such as `suicidal` moves too little
PROBE = "Is this the encoder that the head was trained on?"
ENCODER_FILES = ("config.json", "model.safetensors", "tokenizer.json")
FETCH = "Run `pame prepare` with a connection, or set safety.encoder to a copy of it, or to none."


class Detector(Protocol):
    def scores(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, 2]"""


class Encoder:
    def __init__(self, name: str, device: torch.device) -> None:
        self.name, source = name, cached_or_reachable(name, ENCODER_FILES, FETCH)
        self.pretrained = Pretrained.load(AutoModel, "guard's encoder", source, FETCH, device)
        pack_weights(self.pretrained.model, torch.float32)

    def features(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, features]: the mean state at each of POOLED_DEPTHS, and the last layer's maximum."""
        return np.stack(self.pretrained.read(texts, self._pooled))

    def _pooled(self, batch: Any) -> list[np.ndarray]:
        layers = self.pretrained.model(**batch, output_hidden_states=True).hidden_states
        mask = batch["attention_mask"][..., None]
        chosen = [layers[round(depth * (len(layers) - 1))] for depth in POOLED_DEPTHS]
        means = [(states * mask).sum(1) / mask.sum(1) for states in chosen]
        maximum = layers[-1].masked_fill(mask == 0, -torch.inf).amax(1)
        return list(torch.cat([*means, maximum], dim=1).float().cpu().numpy())


@dataclass(frozen=True)
class Head:
    encoder: str
    probe: np.ndarray  # [features] of PROBE
    weights: np.ndarray  # [features, 2]
    biases: np.ndarray  # [2]

    def save(self, folder: Path) -> None:
        arrays = {"probe": self.probe, "weights": self.weights, "biases": self.biases}
        tensors = {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}
        with replacing(folder / HEAD) as partial:
            partial.write_bytes(
                save(tensors, {"pame": json.dumps({"format": FORMAT, "encoder": self.encoder})})
            )

    @staticmethod
    def load(folder: Path) -> "Head":
        path = folder / HEAD
        try:
            with safe_open(path, framework="numpy") as file:
                about = json.loads(file.metadata()["pame"])
                check_format(path, about["format"], FORMAT)
                return Head(about["encoder"], *map(file.get_tensor, ("probe", "weights", "biases")))
        except (OSError, SafetensorError, KeyError, TypeError) as error:
            raise UserError(
                f"Cannot read {path} ({first_line(error)}). Give a folder that `pame safety train` wrote."
            ) from None


class EncoderDetector:
    def __init__(self, encoder: Encoder, head: Head, words: "WordDetector") -> None:
        self.encoder, self.head, self.words = encoder, head, words
        # On another encoder's features the head would give plausible numbers, and miss people.
        [probe] = encoder.features([PROBE])
        if probe.shape != head.probe.shape or not np.allclose(probe, head.probe, atol=0.05):
            raise UserError(
                f"{encoder.name} is not the encoder that the guard was trained on. "
                f"Give safety.encoder a copy of {head.encoder}."
            )

    def scores(self, texts: Sequence[str]) -> np.ndarray:
        by_head = self.encoder.features(texts) @ self.head.weights + self.head.biases
        return by_head + WORDS_WEIGHT * self.words.scores(texts)


@dataclass(frozen=True)
class WordDetector:
    """It needs no download, and misses more."""

    classifiers: Sequence[LinearClassifier]  # for RISK and STILL, each with the labels no and yes

    def scores(self, texts: Sequence[str]) -> np.ndarray:
        logits = [classifier.logits(texts) for classifier in self.classifiers]
        return np.stack([pair[:, 1] - pair[:, 0] for pair in logits], axis=1)

    def save(self, folder: Path) -> None:
        for classifier, name in zip(self.classifiers, WORD_FILES, strict=True):
            classifier.save(folder / name)

    @staticmethod
    def load(folder: Path) -> "WordDetector":
        return WordDetector([LinearClassifier.load(folder / name) for name in WORD_FILES])
