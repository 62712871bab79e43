"""Making a bank as the paper's section 4.3 does: a chat model writes, and the raters keep what passes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from pame.errors import UserError
from pame.io.text import clean_text
from pame.llm.chat import Request
from pame.llm.client import Client
from pame.rewriting.bank import SHOTS, Bank, Example
from pame.rewriting.prompting import Prompts
from pame.rewriting.refusals import declines
from pame.rewriting.rewrite import read_answer
from pame.sentence_models.trained import ActClassifier, EmpathyScorer

TOPICS = (
    "families who lost their homes in a flood",
    "a friend who has been laid off",
    "a neighbour whose child is in hospital",
    "animals rescued from a forest fire",
    "an old man who lives alone",
    "refugees waiting at a border",
    "a colleague whose mother has died",
)
SAMPLES = 2 * SHOTS  # of empathetic sentences, for each act in each round
MAX_TOKENS = 96

log = logging.getLogger(__name__)


@dataclass
class _Slot:
    act: str | None  # None for the general examples
    waiting: dict[str, str] = field(default_factory=dict)  # empathetic sentences that passed, with their acts
    pairs: list[Example] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)  # the pairs' acts, and their empathetic sentences

    def wants(self, text: str, act: str) -> bool:
        """The general examples differ in their acts, so that they teach none."""
        fits = act == self.act if self.act else act not in self.taken
        return fits and len(self.pairs) < SHOTS and text not in self.taken


@dataclass
class BankBuilder:
    client: Client
    prompts: Prompts
    scorer: EmpathyScorer
    classifier: ActClassifier
    high: float  # shares of the scorer's scale
    low: float
    seed: int = 0

    def build(self, acts: Sequence[str], rounds: int) -> Bank:
        """An act that has too few pairs after the last round is left out."""
        slots, top = [_Slot(act) for act in (None, *dict.fromkeys(acts))], self.scorer.top_score
        highs: list[float] = []
        lows: list[float] = []
        for number in range(self.seed * rounds, (self.seed + 1) * rounds):
            unfilled = [slot for slot in slots if len(slot.pairs) < SHOTS]
            highs += self._write_empathetic([s for s in unfilled if len(s.waiting) < SAMPLES], number)
            lows += self._write_plain(unfilled, number)
        if len(slots[0].pairs) < SHOTS:
            seen = [f"The highest score was {max(highs, default=0) / top:.2f} of the scale"]
            seen += [f"and the lowest of a plain version {min(lows) / top:.2f}"] if lows else []
            raise UserError(
                f"After {rounds} rounds, {len(slots[0].pairs)} of {SHOTS} general pairs of different acts "
                f"had passed. {', '.join(seen)}. "
                "Use a stronger --model, more --rounds, or another --high or --low."
            )
        if short := [str(slot.act) for slot in slots if len(slot.pairs) < SHOTS]:
            log.warning("Warning: too few pairs passed for %s, which get the general ones.", ", ".join(short))
        origin = (
            f"Model-written by {self.client.backend.model_name}. Empathetic sentences scored over "
            f"{self.high * top:g}, and plain ones under {self.low * top:g}, of {top:g}."
        )
        return Bank(
            origin, slots[0].pairs, {s.act: s.pairs for s in slots if s.act and len(s.pairs) == SHOTS}
        )

    def _write_empathetic(self, slots: Sequence[_Slot], round_: int) -> list[float]:
        asked = [
            (slot, "", self.prompts.fill("bank-empathetic", slot.act, topic=TOPICS[seed % len(TOPICS)]), seed)
            for slot in slots
            for seed in range(round_ * SAMPLES, (round_ + 1) * SAMPLES)
        ]
        written = self._ask(asked)
        for slot, _, text, score, act in written:
            if score > self.high * self.scorer.top_score and slot.wants(text, act):
                slot.waiting[text] = act
        return [score for *_, score, _ in written]

    def _write_plain(self, slots: Sequence[_Slot], round_: int) -> list[float]:
        for slot in slots:
            slot.waiting = {text: act for text, act in slot.waiting.items() if slot.wants(text, act)}
        asked = [
            (slot, text, self.prompts.fill("bank-plain", slot.act, source=text), round_)
            for slot in slots
            for text in slot.waiting
        ]
        written = self._ask(asked)
        for slot, source, text, score, act in written:
            passed = score < self.low * self.scorer.top_score and slot.act in (None, act)
            if passed and slot.wants(source, slot.waiting[source]):
                slot.pairs.append(Example(text, source))
                slot.taken |= {source, slot.waiting[source]}
        return [score for *_, score, _ in written]

    def _ask(self, asked: Sequence[tuple[_Slot, str, str, int]]) -> list[tuple[_Slot, str, str, float, str]]:
        """(slot, source, prompt, seed) -> (slot, source, sentence, score, act), for the whole answers."""
        answers = self.client.ask([Request(prompt, MAX_TOKENS, 1.0, seed) for *_, prompt, seed in asked])
        if failed := [answer for answer in answers if answer.status == "failed"]:
            raise UserError(
                f"{failed[0].problem}\nRepeat the command to go on: the answers so far are cached."
            )
        whole = []
        for (slot, source, *_), answer in zip(asked, answers, strict=True):
            text, status, _ = read_answer(answer, source)
            if text and status == "rewritten" and not declines(text):
                whole.append((slot, source, clean_text(text)))
        texts = [text for *_, text in whole]
        rated = zip(whole, self.scorer.scores(texts), self.classifier.acts(texts), strict=True)
        return [(*written, score, act) for written, score, act in rated]
