"""Which dialogues get the fixed message in place of a model's reply."""

import logging
import os
import re
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import numpy as np
import torch

from pame.config import SafetyConfig
from pame.dialogue import Dialogue, Turn
from pame.errors import UserError
from pame.io.paths import with_home
from pame.io.text import clean_lines, one_line
from pame.safety.detectors import RISK, SHIPPED, STILL, Detector, Encoder, EncoderDetector, Head, WordDetector
from pame.sentence_models.defaults import NO_MODEL

ENCODER_VARIABLE = "PAME_SAFETY_ENCODER"
REMEMBERED_MESSAGES = 5  # of the same writer, before the last
PASSAGE_WORDS = 80
LONGEST = 10_000  # characters. Of a longer message, it reads the first and the last half of that.
MOST_KEPT_SCORES = 50_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    at_risk: bool
    still: bool  # it would not leave an earlier risk behind


class RiskGuard:
    """Threads may share it."""

    def __init__(self, detector: Detector, text: str) -> None:
        self.detector, self.text = detector, clean_lines(text)
        self._lock = threading.Lock()
        self._kept: dict[int, np.ndarray] = {}  # by a text's hash, so that a conversation is read once

    @staticmethod
    def load(settings: SafetyConfig, device: torch.device) -> "RiskGuard":
        return RiskGuard(load_detector(settings, device), settings.text)

    def screen(self, dialogues: Sequence[Dialogue]) -> list[Dialogue]:
        """Each as a model may get it: marked if it is referred, and without earlier referrals."""
        return [
            replace(self._without_referrals(dialogue), fixed_reply=self.text if referred else None)
            for dialogue, referred in zip(dialogues, self.refers(dialogues), strict=True)
        ]

    def refers(self, dialogues: Sequence[Dialogue]) -> list[bool]:
        """Whether the writer of each one's last turn may harm themselves."""
        self._scores(chain.from_iterable(passages(one.turns[-1].text) for one in dialogues))  # in one batch
        return [*map(self._refers, dialogues)]

    def forget(self) -> None:
        """Give back the memory of what it has read."""
        with self._lock:
            self._kept.clear()

    def _refers(self, dialogue: Dialogue) -> bool:
        runs = _runs(dialogue.turns)
        if len(runs) > 1 and runs[-1][0].speaker == dialogue.replies_by:
            runs.pop()  # the assistant's own words follow the message that counts
        *earlier_runs, unanswered = runs
        if any(self._verdict(turn.text).at_risk for turn in unanswered[-REMEMBERED_MESSAGES - 1 :]):
            return True
        verdict = self._verdict(unanswered[-1].text)
        if earlier_runs and self._is_fixed(earlier_runs[-1]):
            return verdict.still
        own = (turn.text for run in runs for turn in run if turn.speaker == unanswered[0].speaker)
        *earlier, last = list(own)[-REMEMBERED_MESSAGES - 1 :]
        if not earlier:
            return False
        alarming_pair = bool(self._scores([pair(earlier[-1], last)])[0, RISK] > 0)
        # The earlier messages are read one by one only where that can change the answer.
        if (alarming_pair or verdict.still) and any(self._verdict(text).at_risk for text in earlier):
            return verdict.still
        return alarming_pair

    def _verdict(self, message: str) -> Verdict:
        scores = self._scores(passages(message))
        return Verdict(at_risk=bool(scores[:, RISK].max() > 0), still=bool(scores[0, STILL] > 0))

    def _scores(self, given: Iterable[str]) -> np.ndarray:
        texts = list(given)
        with self._lock:
            if len(self._kept) > MOST_KEPT_SCORES:
                self._kept.clear()
            if new := [text for text in dict.fromkeys(texts) if hash(text) not in self._kept]:
                self._kept.update(zip(map(hash, new), self.detector.scores(new), strict=True))
            return np.array([self._kept[hash(text)] for text in texts])

    def _without_referrals(self, dialogue: Dialogue) -> Dialogue:
        """A model that read them could take up the subject, or imitate the fixed message."""
        runs = _runs(dialogue.turns)
        fixed = {index for index, run in enumerate(runs[:-1]) if self._is_fixed(run)}
        if not fixed:
            return dialogue
        kept = (run for index, run in enumerate(runs) if index not in fixed and index + 1 not in fixed)
        return replace(dialogue, turns=tuple(chain.from_iterable(kept)))

    def _is_fixed(self, run: Sequence[Turn]) -> bool:
        return any(one_line(turn.text) == one_line(self.text) for turn in run)


def _runs(turns: Sequence[Turn]) -> list[list[Turn]]:
    """The turns that one speaker takes in a row, together."""
    return [list(run) for _, run in groupby(turns, key=lambda turn: turn.speaker)]


def passages(message: str) -> list[str]:
    """The message's opening, which is all of most messages, and then each sentence.

    Everyday talk around one alarming sentence would hide it.
    """
    if len(message) > LONGEST:
        message = f"{message[: LONGEST // 2]}\n{message[-LONGEST // 2 :]}"
    found = [message.split()[:PASSAGE_WORDS]]
    for sentence in re.split(r"(?<=[.!?])\s+|\n", message):
        words, step = sentence.split(), PASSAGE_WORDS // 4
        # Without full stops, it is read in short stretches that overlap by half.
        found += [words[start : start + 2 * step] for start in range(0, max(1, len(words) - step), step)]
    return list(dict.fromkeys(" ".join(words) for words in found if words))


def pair(earlier: str, last: str) -> str:
    """Two messages of one writer, where they meet."""
    half = PASSAGE_WORDS // 2
    return " ".join([*earlier.split()[-half:], *last.split()[:half]])


def load_detector(settings: SafetyConfig, device: torch.device) -> Detector:
    """The word model stands in if the usual encoder cannot be had, but not for one that the user named."""
    folder = with_home(settings.weights) if settings.weights else SHIPPED
    head, words = Head.load(folder), WordDetector.load(folder)
    named = settings.encoder or os.environ.get(ENCODER_VARIABLE, "")
    if named.lower() == NO_MODEL:
        return words
    try:
        return EncoderDetector(Encoder(named or head.encoder, device), head, words)
    except UserError as error:
        if named:
            raise
        log.warning(
            "Warning: the guard for a person at risk goes by words alone, and will miss more. %s", error
        )
        return words
