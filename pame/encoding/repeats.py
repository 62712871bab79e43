"""Tokens with the same path from the root, to which a plain language model gives the same states.

They are the system prompt of each dialogue but the first, the markup that a branch shares with the trunk's
next turn, and a whole reply that has no controls.

Dimensions: T tokens, U different paths.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pame.encoding.tokens import Tokens

ROOT = -1
TRUNK = (False, 0, 0)


class Repeats(NamedTuple):
    first: Tensor  # [U], ascending: the first token with each path
    path: Tensor  # [T], into U


def find_repeats(tokens: Tokens) -> Repeats:
    """`tokens` are on the host, and hold whole paths."""
    paths: dict[tuple[int, int], int] = {}  # by the path before a token, and its id
    path_at: dict[tuple[int, tuple, int], int] = {}  # by tree, segment and position
    first: list[int] = []
    path = []
    columns = (tokens.id, tokens.tree, tokens.position, tokens.in_branch, tokens.turn, tokens.branch)
    for index, (id, tree, position, *place) in enumerate(zip(*(c.tolist() for c in columns), strict=True)):
        segment = tuple(place) if place[0] else TRUNK
        before = path_at.get((tree, segment, position - 1)) if position else ROOT
        if before is None:
            before = path_at[tree, TRUNK, position - 1]
        number = path_at[tree, segment, position] = paths.setdefault((before, id), len(paths))
        path.append(number)
        if number == len(first):
            first.append(index)
    return Repeats(torch.tensor(first), torch.tensor(path))
