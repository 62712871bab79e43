"""Cutting a long dialogue into overlapping windows that fit the model's positions."""

from collections.abc import Sequence
from typing import NamedTuple

TURN_HEAD = 2  # personality and the line break
BRANCH_HEAD = 3  # personality, emotion and the reply's start


class Window(NamedTuple):
    start: int  # turns from here to `first_scored` are only context: an earlier window scores them
    first_scored: int
    stop: int


def longest_turn(positions: int) -> int:
    """The most tokens that a turn may have, which is also the room kept for a reply."""
    return positions // 3


def cut_windows(lengths: Sequence[int], positions: int) -> list[Window]:
    """In the paper's layout."""
    room = positions - 1 - BRANCH_HEAD - longest_turn(positions)
    return fit_windows([TURN_HEAD + length for length in lengths], room)


def fit_windows(sizes: Sequence[int], room: int) -> list[Window]:
    """Windows that score each turn once. A turn's context depends on no later turn."""
    windows, start, first_scored, used = [], 0, 0, 0
    for index, size in enumerate(sizes):
        if used + size > room:
            windows.append(Window(start, first_scored, index))
            first_scored = index
            while used > min(room // 2, room - size):
                used -= sizes[start]
                start += 1
        used += size
    return [*windows, Window(start, first_scored, len(sizes))]
