"""Turns that were read one a row -> dialogues."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pame.dialogue import Turn
from pame.errors import UserError
from pame.io.dialogues import PlacedDialogue, make_dialogue


class PlacedTurn(NamedTuple):
    where: str
    dialogue: str
    position: int
    turn: Turn


def group_turns(turns: Iterable[PlacedTurn]) -> list[list[PlacedTurn]]:
    """By dialogue in order of first appearance, and within each by position."""
    groups: dict[str, dict[int, PlacedTurn]] = {}
    for placed in turns:
        earlier = groups.setdefault(placed.dialogue, {}).setdefault(placed.position, placed)
        if earlier is not placed:
            raise UserError(
                f"{placed.where}: turn {placed.position} of {placed.dialogue} is also at {earlier.where}. "
                "Delete or renumber one."
            )
    return [[group[position] for position in sorted(group)] for group in groups.values()]


def place_dialogue(group: Sequence[PlacedTurn]) -> PlacedDialogue:
    dialogue = make_dialogue(group[0].where, group[0].dialogue, [placed.turn for placed in group])
    return PlacedDialogue(dialogue, [placed.where for placed in group])
