"""The tokens of one or more trees, as parallel tensors with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

NONE = -1  # no target, label or picture


class Role(IntEnum):
    BOS = 0
    TRUNK_PERSONALITY = 1
    TRUNK_TEXT = 2
    BRANCH_PERSONALITY = 3
    BRANCH_EMOTION = 4
    BRANCH_START = 5  # predicts the reply's first word, which the controls cannot: they do not see the trunk
    BRANCH_TEXT = 6


@dataclass
class Tokens:
    """Each field is [T]."""

    id: Tensor
    position: Tensor
    speaker: Tensor
    role: Tensor
    tree: Tensor
    turn: Tensor  # numbered through the batch; for a branch, the turn that it answers
    target: Tensor

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, index: Tensor | slice) -> "Tokens":
        return Tokens(*(column[index] for column in vars(self).values()))

    @staticmethod
    def join(parts: Sequence["Tokens"]) -> "Tokens":
        return Tokens(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def in_branch(self) -> Tensor:
        return self.role >= Role.BRANCH_PERSONALITY

    @property
    def is_text(self) -> Tensor:
        return (self.role == Role.TRUNK_TEXT) | (self.role >= Role.BRANCH_START)

    @property
    def is_personality(self) -> Tensor:
        return (self.role == Role.TRUNK_PERSONALITY) | (self.role == Role.BRANCH_PERSONALITY)
