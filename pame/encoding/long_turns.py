"""Turns that are too long for the generator or the emotion encoder are refused ahead of any work, or cut."""

import logging
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pame.dialogue import Dialogue, Turn
from pame.encoding.tree import TreeEncoder, check_length
from pame.errors import UserError

log = logging.getLogger(__name__)


def fit_turns(encoder: TreeEncoder, dialogues: Iterable[Dialogue], source: str, cuts: bool) -> list[Dialogue]:
    fitter = TurnFitter(encoder, source, cuts)
    fitted = [*map(fitter.fit, dialogues)]
    fitter.report()
    return fitted


@dataclass
class TurnFitter:
    encoder: TreeEncoder
    source: str  # opens its messages
    cuts: bool
    count: int = 0  # of the turns that it has cut

    def fit(self, dialogue: Dialogue) -> Dialogue:
        if not (refusal := too_long(self.encoder, dialogue)):
            return dialogue
        if not (self.cuts or dialogue.fixed_reply):  # a person at risk is answered, however much they write
            raise UserError(f"{self.source}: {refusal} Or set data.cut_long_turns=true, to keep its start.")
        # The emotion encoder may number the speakers, in order of appearance.
        speakers = [Turn(name, ".") for name in dict.fromkeys(turn.speaker for turn in dialogue.turns)]
        return replace(dialogue, turns=tuple(self._cut(turn, speakers) for turn in dialogue.turns))

    def report(self) -> None:
        if self.count:
            log.warning("%s: over-long turns that were cut to fit: %s.", self.source, f"{self.count:,}")

    def _cut(self, turn: Turn, speakers: list[Turn]) -> Turn:
        def start(length: int) -> Turn:
            return replace(turn, text=turn.text[:length].rstrip())

        def is_too_long(length: int) -> bool:
            return bool(too_long(self.encoder, Dialogue("", (*speakers, start(length)))))

        if not is_too_long(len(turn.text)):
            return turn
        self.count += 1
        return start(bisect_left(range(len(turn.text)), True, lo=2, key=is_too_long) - 1)


def too_long(encoder: TreeEncoder, dialogue: Dialogue) -> str:
    """Why one of its turns is, or else empty."""
    try:
        for index, ids in enumerate(encoder.tokenizer.encode_turns(turn.text for turn in dialogue.turns)):
            check_length(dialogue, index, ids, encoder.positions)
        if encoder.turn_tokenizer:
            encoder.turn_tokenizer.encode(dialogue)
    except UserError as error:
        return str(error)
    return ""
