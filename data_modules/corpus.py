"""What every reader gives: a corpus whose splits are read on demand."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pame.dialogue import SPLITS, Dialogue
from pame.errors import UserError


class Counts(NamedTuple):
    dialogues: int
    turns: int
    replies: int
    labelled: int


class Corpus(ABC):
    name: str
    published: Mapping[str, Counts] = {}  # by split, for a public corpus
    media_hint = ""  # how to add clips or images
    names_are_people = True  # a speaker's name means the same person in every dialogue
    one_party_replies = False  # and so can be a chat template's assistant
    split_is_drawn = False  # by a seed, when the corpus is read
    heard_unasked = True  # its turns' `audio` is used even if `audio.encoder` is not set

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

    def group(self, dialogue: Dialogue) -> str | None:
        """The kind of dialogue, if kinds are also scored apart."""
        return None

    def shelf(self, split: str) -> str:
        """The name under which the split's features are stored."""
        return split

    def shelves(self) -> dict[str, list[Dialogue]]:
        """All dialogues, by shelf."""
        return {split: self.read(split) for split in SPLITS}

    def stated_seconds(self, split: str) -> Mapping[str, float]:
        """How long each turn's clip is meant to be, by the turn's id."""
        return {}

    def problems(self) -> list[str]:
        """What is amiss in a corpus whose splits can be read."""
        return []

    def count(self, dialogues: Sequence[Dialogue]) -> Counts:
        turns = [turn for dialogue in dialogues for turn in dialogue.turns]
        replies = sum(len(self.replies(dialogue)) for dialogue in dialogues)
        return Counts(len(dialogues), len(turns), replies, sum(turn.emotion is not None for turn in turns))

    def differences(self, split: str, counts: Counts) -> str:
        """How `counts` differ from the published ones, in words. Empty if they do not."""
        pairs = zip(Counts._fields, counts, self.published.get(split, counts), strict=True)
        return ", ".join(
            f"{ours:,} {what} (published: {theirs:,})" for what, ours, theirs in pairs if ours != theirs
        )


def known_split(split: str) -> str:
    if split not in SPLITS:
        raise UserError(f"Unknown split {split!r}. Choose from: {', '.join(SPLITS)}.")
    return split
