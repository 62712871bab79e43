"""What every reader gives: a corpus whose splits are read on demand."""

from abc import ABC, abstractmethod

from pame.dialogue import Dialogue


class Corpus(ABC):
    name: str

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """The emotion labels, in a fixed order. Empty if the corpus has none."""

    @abstractmethod
    def read(self, split: str) -> list[Dialogue]:
        """The split's dialogues, at least one, with distinct ids."""

    def replies(self, dialogue: Dialogue) -> list[int]:
        """The indices of the turns that are learnt and scored as replies to the turn before."""
        return list(range(1, len(dialogue.turns)))
