"""The tokens of one or more trees, as parallel tensors with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from pame.gpu import send

NONE = -1  # no target, label or picture


class Role(IntEnum):
    MARKUP = -1  # of a chat template, in the trunk
    BOS = 0
    TRUNK_PERSONALITY = 1
    TRUNK_TEXT = 2
    BRANCH_PERSONALITY = 3
    BRANCH_EMOTION = 4
    BRANCH_START = 5  # predicts the reply's first word, which the controls cannot: they do not see the trunk
    BRANCH_TEXT = 6
    BRANCH_PROMPT = 7  # a chat template's markup and the controls as words, before BRANCH_START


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
    branch: Tensor  # tells apart several that answer one turn, as beams do

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, index: Tensor | slice) -> "Tokens":
        if isinstance(index, Tensor) and index.dtype == torch.bool:
            index = index.nonzero()[:, 0]  # once, as each column would wait for the device again
        return Tokens(*(column[index] for column in vars(self).values()))

    @staticmethod
    def join(parts: Sequence["Tokens"]) -> "Tokens":
        return Tokens(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def split_trees(self, span: int) -> list["Tokens"]:
        """Runs of whole trees, of about `span` tokens each."""
        sizes = self.tree.bincount()
        run = ((sizes.cumsum(0) - sizes) // span)[self.tree]
        return [self[run == number] for number in run.unique()]

    @property
    def in_branch(self) -> Tensor:
        return self.role >= Role.BRANCH_PERSONALITY

    @property
    def is_text(self) -> Tensor:
        return (self.role == Role.TRUNK_TEXT) | (self.role >= Role.BRANCH_START)

    @property
    def is_tip(self) -> Tensor:
        """Whether a reply's next token follows it."""
        return (self.role == Role.BRANCH_START) | (self.role == Role.BRANCH_TEXT)

    def to(self, device: torch.device) -> "Tokens":
        if self.id.device == device:
            return self
        return Tokens(*send(torch.stack([*vars(self).values()]), device))

    @property
    def is_personality(self) -> Tensor:
        return (self.role == Role.TRUNK_PERSONALITY) | (self.role == Role.BRANCH_PERSONALITY)


def plain_tokens(texts: Sequence[Sequence[int]]) -> Tokens:
    """Each run of ids as a tree of its own, with no branch or control."""
    ids = torch.tensor([token for text in texts for token in text])
    position = torch.cat([torch.arange(len(text)) for text in texts])
    number = (position == 0).cumsum(0) - 1
    unused = torch.zeros_like(ids)
    return Tokens(ids, position, unused, unused + Role.TRUNK_TEXT, number, number, unused, unused)
