"""A corpus of labelled sentences, on which a rater is trained."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sentence:
    conversation: str
    text: str
    target: float  # a score, or the index of a label


class SentenceCorpus(ABC):
    name: str
    labels: tuple[str, ...]  # for a score, its name alone

    def __init__(self, root: Path | None) -> None:
        self.root = root

    @abstractmethod
    def read(self, split: str) -> list[Sentence]: ...
