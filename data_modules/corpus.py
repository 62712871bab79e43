"""What every reader gives: a corpus whose splits are read on demand."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from pame.dialogue import SPLITS, Dialogue
from pame.errors import UserError, suggest
from pame.io.text import clean_text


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
    replies_by: str | None = None  # the speaker whose turns are replies, in every dialogue
    split_is_drawn = False  # by a seed, when the corpus is read
    heard_unasked = True  # its turns' `audio` is used even if `audio.encoder` is not set

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """The emotion labels, in a fixed order. Empty if the corpus has none."""

    @abstractmethod
    def read(self, split: str) -> list[Dialogue]:
        """The split's dialogues, at least one, with distinct ids."""

    @property
    def one_party_replies(self) -> bool:
        """If so, it can be a chat template's assistant."""
        return self.replies_by is not None

    def replied_by(self, speaker: str | None) -> Self:
        """Under `data.replies_by`."""
        if speaker:
            self.replies_by, self.published = clean_text(speaker), {}
        return self

    def replier(self, dialogue: Dialogue) -> str | None:
        """None where anyone replies."""
        return self.replies_by or dialogue.replies_by

    def replies(self, dialogue: Dialogue) -> list[int]:
        """The indices of the turns that are learnt and scored as replies to the turn before."""
        party, later = self.replier(dialogue), enumerate(dialogue.turns[1:], start=1)
        return [index for index, turn in later if not party or turn.speaker.casefold() == party.casefold()]

    def require_replier(self, dialogues: Sequence[Dialogue]) -> None:
        speakers = {turn.speaker for dialogue in dialogues for turn in dialogue.turns}
        if self.replies_by and self.replies_by.casefold() not in map(str.casefold, speakers):
            raise UserError(
                f"data.replies_by is {self.replies_by!r}, who has no turn in {self.name}. "
                f"{suggest(self.replies_by, speakers):.300} Or set it to null."
            )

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
