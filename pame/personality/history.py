"""What each named speaker has said in the training split, as counts of hashed words."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pame.dialogue import Dialogue
from pame.errors import UserError
from pame.io.atomic import write_text
from pame.io.versioned import read_versioned
from pame.personality.words import BUCKETS, buckets

FORMAT = 1


@dataclass(frozen=True)
class History:
    words: dict[str, Counter[int]] = field(default_factory=dict)  # by the speaker's name, case-folded
    dialogues: frozenset[str] = frozenset()  # the digests of those that they come from
    masked: bool = True

    @staticmethod
    def of(dialogues: Sequence[Dialogue], masked: bool) -> "History":
        words: dict[str, Counter[int]] = defaultdict(Counter)
        # A dialogue that the split repeats counts once, or leaving it out would leave its copy in.
        distinct = {dialogue.digest: dialogue for dialogue in dialogues}
        for turn in (turn for dialogue in distinct.values() for turn in dialogue.turns):
            words[turn.speaker.casefold()].update(buckets(turn.text, masked))
        return History(dict(words), frozenset(distinct), masked)

    def outside(self, dialogue: Dialogue, speaker: str) -> Counter[int]:
        """Without `dialogue` itself, whose later turns would give a reply away."""
        words = self.words.get(speaker.casefold(), Counter())
        if not (words and dialogue.digest in self.dialogues):
            return words
        said = (buckets(turn.text, self.masked) for turn in dialogue.turns if turn.speaker == speaker)
        return words - Counter(word for text in said for word in text)

    def save(self, path: Path) -> None:
        words = {speaker: sorted(counts.items()) for speaker, counts in self.words.items()}
        content = {"format": FORMAT, "masked": self.masked, "dialogues": sorted(self.dialogues)}
        write_text(path, json.dumps(content | {"words": words}) + "\n")

    @staticmethod
    def load(path: Path) -> "History":
        content = read_versioned(path, FORMAT)
        try:
            words = {speaker: Counter(dict(counts)) for speaker, counts in content["words"].items()}
            if all(0 <= word < BUCKETS for counts in words.values() for word in counts):
                return History(words, frozenset(content["dialogues"]), content["masked"])
        except (AttributeError, KeyError, TypeError, ValueError):
            pass
        raise UserError(f"{path} is damaged. Copy it again.")
