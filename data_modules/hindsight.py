"""The controls of training replies, read off the replies themselves.

A control steers only if, in training, it told the model something about the reply. Such a label gives the
reply away, so nothing that is scored or generated may use one.
"""

import random
from collections.abc import Callable, Collection, Sequence

import numpy as np

from pame.config import Config
from pame.dialogue import AXES, Controls, Dialogue
from pame.encoding.chat_tree import ChatHabits
from pame.encoding.tree import Branch
from pame.personality.indicator import Indicator
from pame.sentence_models.linear import INTENTS, LinearClassifier

SURE_OF_INTENT = 0.5
ALL_DROPPED = 0.4  # times `model.control_dropout`


class Hindsight:
    """Labels every reply once, and drops controls at random, so that any subset of them works in use."""

    def __init__(
        self,
        dialogues: Sequence[Dialogue],
        replies: Callable[[Dialogue], Collection[int]],
        indicator: Indicator,
        config: Config,
        phrasing: str = "labels",
    ) -> None:
        self.settings, self.seed = config.model, config.seed
        places = [(dialogue, index) for dialogue in dialogues for index in replies(dialogue)]
        texts = [dialogue.turns[index].text for dialogue, index in places]
        self.labels: dict[tuple[str, int], Controls] = {}
        self.intents: dict[str, None] = {}  # in order
        # Beside true examples, guesses only blur words that a base knows.
        only_stated = phrasing == "instructions" and any(_stated(*place) for place in places)
        personas = [None] * len(places) if only_stated else _personas(texts, indicator)
        for (dialogue, index), intent, persona in zip(places, _intents(texts), personas, strict=True):
            answered, reply = dialogue.turns[index - 1 : index + 1]
            self.intents |= dict.fromkeys([reply.intent] if reply.intent else INTENTS)
            types = (_stated(dialogue, index - 1), _stated(dialogue, index) or persona)
            speaker, persona = types if self.settings.personality else (None, None)
            self.labels[dialogue.id, index] = Controls(
                answered.emotion, speaker, reply.intent or intent, persona
            )

    def habits(self, names_speakers: bool, before: ChatHabits) -> ChatHabits:
        speaker_types = before.speaker_types or any(labels.personality for labels in self.labels.values())
        return ChatHabits(
            names_speakers, sorted({*before.intents, *self.intents}), speaker_types, before.phrasing
        )

    def of(self, branch: Branch) -> Controls:
        return self.labels[branch.dialogue.id, branch.answers + 1]

    def __call__(self, branch: Branch) -> Controls:
        """Those that training shows."""
        labels, share = self.of(branch), self.settings.control_dropout
        rng = random.Random(f"{self.seed}:{branch.id}")
        if rng.random() < ALL_DROPPED * share:
            return Controls()
        emotion, speaker, intent, persona = (
            None if rng.random() < share else label for label in vars(labels).values()
        )
        letters = "".join(letter for letter in persona or "" if rng.random() >= share / 2)
        return Controls(emotion, speaker, intent, letters or None)


def _stated(dialogue: Dialogue, index: int) -> str | None:
    """The latest that was given for the turn's speaker."""
    said = (turn for turn in dialogue.turns[index::-1] if turn.speaker == dialogue.turns[index].speaker)
    return next((turn.personality for turn in said if turn.personality), None)


def _intents(texts: Sequence[str]) -> list[str | None]:
    """A reply that asks is always `questioning`, or no other intent could hold questions back."""
    labeller, intents = LinearClassifier.shipped("intent_labeller"), []
    for text, chances in zip(texts, labeller.probabilities(texts) if texts else (), strict=True):
        guess = labeller.labels[chances.argmax()]
        is_sure = chances.max() >= SURE_OF_INTENT and guess in INTENTS and guess != "questioning"
        intents.append("questioning" if "?" in text else guess if is_sure else None)
    return intents


def _personas(texts: Sequence[str], indicator: Indicator) -> list[str | None]:
    """A letter for each axis on which a reply lies in an outer third."""
    if not texts:
        return []
    chances = np.array([guess.first_letters for guess in indicator.predict(texts)])
    low, high = np.quantile(chances, [1 / 3, 2 / 3], axis=0)
    return [
        "".join(axis[0] * above + axis[1] * below for axis, above, below in zip(AXES, *sides, strict=True))
        or None
        for sides in zip((chances > high).tolist(), (chances < low).tolist(), strict=True)
    ]
