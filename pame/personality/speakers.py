"""The type of each turn's speaker, as it is known at that turn."""

from collections import defaultdict
from collections.abc import Sequence

from pame.dialogue import Dialogue
from pame.personality.history import History
from pame.personality.indicator import Indicator, Prediction


def speaker_types(
    dialogues: Sequence[Dialogue], indicator: Indicator, history: History | None = None
) -> list[list[Prediction]]:
    """For each turn, its speaker's latest given letters, and the rest predicted from the words so far."""
    said: dict[tuple[int, str], list[str]] = defaultdict(list)
    for number, dialogue in enumerate(dialogues):
        for turn in dialogue.turns:
            said[number, turn.speaker].append(turn.text)
    before = (history.outside(dialogues[number], speaker) for number, speaker in said) if history else ()
    predicted = dict(
        zip(said, map(iter, indicator.predict_running(list(said.values()), before)), strict=True)
    )

    given: dict[tuple[int, str], str] = {}
    types: list[list[Prediction]] = [[] for _ in dialogues]
    for number, dialogue in enumerate(dialogues):
        for turn in dialogue.turns:
            speaker = number, turn.speaker
            if turn.personality:
                given[speaker] = turn.personality
            types[number].append(next(predicted[speaker]).stating(given.get(speaker, "")))
    return types
