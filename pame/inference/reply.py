"""What a caller gets back."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Reply:
    """The emotion, the personality and the streams are those of the turn that was answered."""

    text: str
    emotion: str | None  # None if the model was trained without labels
    personality: str
    emotion_probabilities: dict[str, float]  # by label
    personality_probabilities: dict[str, float]  # by letter: E and I add up to 1, and so on
    with_picture: bool
    controls: dict[str, str] = field(default_factory=dict)  # that it was written under
    cut_off: bool = False  # by `max_steps`
    streams: tuple[str, ...] = ()  # that were perceived besides the text
    prompt_tokens: int = 0  # that it was written after: the turns that fit, their markup and the controls
    completion_tokens: int = 0  # without the one that ends it
    crisis: bool = False  # the text is the fixed message for a person at risk, which no model wrote


def reply_row(id: str, reply: Reply) -> dict[str, Any]:
    """As the commands write it."""
    row = {"id": id, "reply": reply.text, "emotion": reply.emotion, "personality": reply.personality}
    return row | {"cut_off": reply.cut_off, "controls": reply.controls}


class Stream:
    """Yields pieces of text that add up to the reply.

    `reply` has the emotion and the type from the start, and the text so far.
    """

    def __init__(self, states: Generator[Reply, None, None]) -> None:
        self._states = states
        self.reply = next(states)

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> str:
        shown = len(self.reply.text)
        while len(self.reply.text) <= shown:  # a decoder may take back characters while one is unfinished
            self.reply = next(self._states)
        return self.reply.text[shown:]

    def finish(self) -> Reply:
        """Wait for the rest."""
        for _ in self:
            pass
        return self.reply

    def close(self) -> None:
        """Give up the rest."""
        self._states.close()
