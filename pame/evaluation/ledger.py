"""`ledger.json`: each reply's loss and each label's prediction, from which intervals can be drawn."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pame.dialogue import Dialogue
from pame.errors import UserError
from pame.io.atomic import write_text
from pame.io.versioned import read_versioned

FORMAT = 1
NAME = "ledger.json"


@dataclass(frozen=True)
class ReplyEntry:
    id: str  # as in replies.jsonl
    dialogue: str
    loss: float  # summed over the reference's subwords, in nats
    subwords: int  # with the end token, like the words
    words: int

    @staticmethod
    def of(dialogue: Dialogue, index: int, loss: float, subwords: int) -> "ReplyEntry":
        words = len(dialogue.turns[index].text.split()) + 1
        return ReplyEntry(f"{dialogue.id}:{index}", dialogue.id, loss, subwords, words)


@dataclass(frozen=True)
class LabelEntry:
    id: str  # the dialogue's, a colon, and the turn's index from 0
    dialogue: str
    label: str
    predicted: str


@dataclass
class Ledger:
    replies: list[ReplyEntry] = field(default_factory=list)
    labels: list[LabelEntry] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        write_text(folder / NAME, json.dumps({"format": FORMAT} | asdict(self)) + "\n")

    @staticmethod
    def load(folder: Path) -> "Ledger":
        content = read_versioned(folder / NAME, FORMAT)
        try:
            replies = [ReplyEntry(**entry) for entry in content["replies"]]
            return Ledger(replies, [LabelEntry(**entry) for entry in content["labels"]])
        except (KeyError, TypeError):
            raise UserError(f"{folder / NAME} is damaged. Evaluate the run again.") from None
