"""The two ways of putting controls into words.

labels        <user> I failed. <assistant> (sadness, questioning, warm) reply
instructions  <user> I failed. (Ask me one question about this. Make your tone lively.) <assistant> reply

A small base learns labels sooner. A large one follows instructions before any training. A stored model
knows its phrasing by name, so these words must never change.
"""

from dataclasses import dataclass

from pame.dialogue import Controls


@dataclass(frozen=True)
class Phrasing:
    ends_message: bool  # whether it follows the last message, or else opens the reply
    opening: str
    separator: str
    closing: str
    before_emotion: str
    before_speaker: str
    before_persona: str
    intents: dict[str, str]  # any other goes by its name
    traits: dict[str, str]
    trait_separator: str

    def words(self, controls: Controls) -> str:
        parts = []
        if controls.emotion:
            parts.append(self.before_emotion + controls.emotion)
        if controls.personality:
            parts.append(self.before_speaker + self._traits(controls.personality))
        if controls.intent:
            parts.append(self.intents.get(controls.intent, controls.intent))
        if controls.persona:
            parts.append(self.before_persona + self._traits(controls.persona))
        return self.opening + self.separator.join(parts) + self.closing if parts else ""

    def around_markup(self, controls: Controls) -> tuple[str, str]:
        """The words before and after the markup that opens the reply."""
        return (self.words(controls), "") if self.ends_message else ("", self.words(controls))

    def _traits(self, letters: str) -> str:
        return self.trait_separator.join(self.traits[letter] for letter in letters)


PHRASINGS = {
    "labels": Phrasing(
        ends_message=False,
        opening="(",
        separator=", ",
        closing=") ",
        before_emotion="",
        before_speaker="to ",
        before_persona="",
        intents={},
        traits={
            "E": "outgoing",
            "I": "reserved",
            "S": "practical",
            "N": "imaginative",
            "T": "logical",
            "F": "warm",
            "J": "organized",
            "P": "spontaneous",
        },
        trait_separator=" ",
    ),
    "instructions": Phrasing(
        ends_message=True,
        opening=" (",
        separator=". ",
        closing=".)",
        before_emotion="I'm feeling ",
        before_speaker="I'm ",
        before_persona="Make your tone ",
        intents={
            "questioning": "Ask me one question about this",
            "acknowledging": "Just acknowledge this",
            "agreeing": "Agree with me",
            "consoling": "Console me",
            "encouraging": "Encourage me",
            "sympathizing": "Sympathize with me",
            "suggesting": "Give me a suggestion",
            "wishing": "Wish me well",
        },
        traits={
            "E": "lively",
            "I": "reserved",
            "S": "down-to-earth",
            "N": "far-sighted",
            "T": "analytical",
            "F": "affectionate",
            "J": "organized",
            "P": "casual",
        },
        trait_separator=", ",
    ),
}
