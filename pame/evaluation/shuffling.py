"""Controls: give each turn another turn's signal. If that costs nothing, the model does not use it."""

import random
from collections.abc import Mapping, Sequence
from typing import TypeVar

from pame.dialogue import VISION
from pame.encoding.tree import EncodedTurn, Tree
from pame.errors import SharedError
from pame.model.bundle import Bundle

SIGNALS = ("personality", "pictures", "emotion")  # and any stream, by its name
UNCHANGED = "Shuffling {} changed no input, so there is nothing to compare."

Key = TypeVar("Key", bound=str | int)
Value = TypeVar("Value")


class NothingToShuffle(SharedError):
    """The model or the split lacks the signal."""


def shuffled(values: Mapping[Key, Value], seed: int) -> dict[Key, Value]:
    """It depends on the keys' sorted order, and so not on how they were gathered."""
    keys = sorted(values)
    return dict(zip(keys, random.Random(seed).sample([values[key] for key in keys], len(keys)), strict=True))


def why_absent(signal: str, bundle: Bundle, trees: Sequence[Tree]) -> str:
    """Why there is nothing to shuffle. Empty if there is something."""
    if signal == "personality" and not bundle.network.settings.personality:
        return "the model was trained without personality"
    if signal == "emotion" and not bundle.network.labels:
        return "the model has no emotion labels"
    if (stream := _stream(signal)) and not any(stream in turn.streams for turn in _turns(trees)):
        return (
            f"the model {'sees no picture' if stream == VISION else f'perceives no {stream}'} in this split"
        )
    if (
        not stream
        and not any(tree.branches for tree in trees)
        and (signal == "emotion" or bundle.skips_generator)
    ):
        return "it reaches only replies, and none is scored"
    return ""


def shuffle_inputs(signal: str, bundle: Bundle, trees: Sequence[Tree], seed: int) -> None:
    """In place. A stream moves among the turns that have it. Emotions are not inputs, but predicted."""
    turns, settings, stream = _turns(trees), bundle.network.settings, _stream(signal)

    def inputs() -> list[object]:
        guesses = [turn.personality for turn in turns]
        read = (
            "sure_letters"
            if settings.chat_template
            else "first_letters"
            if settings.personality_mixture
            else "type"
        )
        return [*(getattr(guess, read) for guess in guesses), *(turn.streams.get(stream) for turn in turns)]

    before = inputs()
    if signal == "personality":
        for number, guess in shuffled({n: turn.personality for n, turn in enumerate(turns)}, seed).items():
            turns[number].personality = guess
    having = {number: turn.streams[stream] for number, turn in enumerate(turns) if stream in turn.streams}
    for number, vectors in shuffled(having, seed).items():
        turns[number].streams[stream] = vectors
    if signal != "emotion" and inputs() == before:
        raise NothingToShuffle(UNCHANGED.format(signal))


def _stream(signal: str) -> str:
    """Empty if it is none."""
    return VISION if signal == "pictures" else "" if signal in SIGNALS else signal


def _turns(trees: Sequence[Tree]) -> list[EncodedTurn]:
    """Each once, though the windows of a long dialogue share some."""
    return list({id(turn): turn for tree in trees for turn in tree.turns}.values())
