"""The peers' layouts: a row for each reply, which repeats its history, or a row for each dialogue."""

import operator
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tokens import NONE
from pame.encoding.tree import Tree

TRAINING_BATCH = 8
GENERATING_BATCH = 32
IGNORED = -100  # Hugging Face's label for a token that is not predicted
Item = TypeVar("Item")


@dataclass(frozen=True)
class Row:
    history: list[int]
    reply: list[int]  # with its end token
    earlier: Sequence[int] = ()  # the places of earlier replies in the history, if they are predicted too

    def __len__(self) -> int:
        return len(self.history) + len(self.reply)

    @property
    def ids(self) -> list[int]:
        return self.history + self.reply

    @property
    def labels(self) -> list[int]:
        labels = [IGNORED] * len(self.history) + self.reply
        for place in self.earlier:
            labels[place] = self.history[place]
        return labels


Batches = list[list[Row]]


def rows_of(trees: Iterable[Tree], tokenizer: Tokenizer) -> list[Row]:
    """The words on the path to each branch of the paper's layout, one turn a line."""
    rows = []
    for tree in trees:
        turn, target = tree.rows[:, -2], tree.rows[:, -1]
        for branch in tree.branches:
            lines = [word for read in tree.turns[: branch.turn + 1] for word in (*read.ids, tokenizer.end)]
            reply = target[(turn == branch.turn) & (target != NONE)]
            rows.append(Row([tokenizer.bos, *lines], reply.tolist()))
    return rows


def dialogue_row(rows: Sequence[Row]) -> Row:
    """One that predicts all of a dialogue's replies. Each of `rows` must be the start of the last."""
    *earlier, last = rows
    if any(last.history[: len(row)] != row.ids for row in earlier):
        raise ValueError("a reply is not laid out as it is in the history")
    return Row(last.history, last.reply, [at for row in earlier for at in range(len(row.history), len(row))])


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))


def in_batches(items: Sequence[Item], size: int) -> list[list[Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def random_batches(rows: Sequence[Row], rng: random.Random) -> Batches:
    return in_batches(rng.sample(rows, len(rows)), TRAINING_BATCH)


def sorted_batches(rows: Sequence[Row]) -> Batches:
    return in_batches(sorted(rows, key=len), TRAINING_BATCH)


def prompt_batches(rows: Sequence[Row], size: int) -> Batches:
    """Sorted by the length of the history, so that a batch has the least padding."""
    return in_batches(sorted(rows, key=lambda row: len(row.history)), size)


def prompt_tokens(batches: Batches) -> int:
    return padded_tokens([[Row(row.history, []) for row in batch] for batch in batches])


def padded_tokens(batches: Batches) -> int:
    return sum(len(batch) * max(map(len, batch)) for batch in batches)


def training_inputs(batch: Sequence[Row]) -> dict[str, Tensor]:
    """Padding on the right needs no attention mask, which leaves the fast causal kernel in use."""
    return {
        "input_ids": _padded(row.ids for row in batch),
        "labels": _padded((row.labels for row in batch), IGNORED),
    }


def packed_inputs(batch: Sequence[Row]) -> dict[str, Tensor]:
    """End to end in even packs, each about as long as the longest row, so that attention stays cheap.

    transformers keeps apart the rows of a pack, which it knows by their positions.
    """
    packs: Batches = [[] for _ in range(sum(map(len, batch)) // max(map(len, batch)))]
    for row in sorted(batch, key=len, reverse=True):
        min(packs, key=lambda pack: sum(map(len, pack))).append(row)
    return {
        "input_ids": _padded([id for row in pack for id in row.ids] for pack in packs),
        "labels": _padded(([label for row in pack for label in row.labels] for pack in packs), IGNORED),
        "position_ids": _padded([at for row in pack for at in range(len(row))] for pack in packs),
    }


def prompt_inputs(batch: Sequence[Row]) -> dict[str, Tensor]:
    return {
        "input_ids": _padded((row.history for row in batch), side="left"),
        "attention_mask": _padded(([1] * len(row.history) for row in batch), side="left"),
    }


def _padded(lists: Iterable[list[int]], value: int = 0, side: str = "right") -> Tensor:
    return pad_sequence([*map(torch.tensor, lists)], True, value, side)
