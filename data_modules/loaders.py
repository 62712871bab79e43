"""Trees -> this rank's share of each batch. No tree is repeated or dropped, so a share may be empty.

There are no workers: the trees are ready, and joining them is far quicker than a step.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch import Trainer

from pame.config import Config
from pame.data_modules.sampler import count_tokens, cut_passes, deal, epoch_order
from pame.distributed import ranks
from pame.encoding.batch import Batch, collate
from pame.encoding.tokens import NONE
from pame.encoding.tree import Tree

# At 24 blocks, about 9 GB of activations on a GPU. A CPU's allocator wastes so much that 2048 take as much.
PASS_TOKENS_GPU = 8192
PASS_TOKENS_CPU = 2048


@dataclass
class Step:
    """This rank's passes, and the counts of the whole step over all ranks."""

    passes: list[Any]
    tokens: int
    targets: int
    labels: int

    def to(self, device: torch.device) -> "Step":
        return replace(self, passes=[batch.to(device) for batch in self.passes])


@dataclass(frozen=True)
class Passes:
    at_least: int
    most_tokens: int

    @staticmethod
    def of(config: Config, device: torch.device) -> "Passes":
        usual = PASS_TOKENS_CPU if device.type == "cpu" else PASS_TOKENS_GPU
        return Passes(config.trainer.get("accumulate_grad_batches", 1), config.hardware.pass_tokens or usual)


def make_step(trees: Sequence[Tree], passes: Passes) -> Step:
    return Step(
        [collate(part) for part in cut_passes(_own_share(trees), passes.at_least, passes.most_tokens)],
        tokens=count_tokens(trees),
        targets=sum(tree.targets for tree in trees),
        labels=sum(label != NONE for tree in trees for label in tree.labels),
    )


class TrainingLoader:
    """Yields an epoch's steps from the one that the trainer has reached, so it has no state to save."""

    def __init__(
        self, trees: Sequence[Tree], batch_size: int, seed: int, passes: Passes, trainer: Trainer
    ) -> None:
        self.trees, self.batch_size, self.seed = trees, batch_size, seed
        self.passes, self.trainer = passes, trainer

    def __len__(self) -> int:
        return math.ceil(len(self.trees) / self.batch_size)

    def __iter__(self) -> Iterator[Step]:
        epoch, taken = divmod(self.trainer.global_step, int(self.trainer.num_training_batches))
        size = len(self.trees)
        same_batches = self.trainer.overfit_batches  # type: ignore[attr-defined]
        order = range(size) if same_batches else epoch_order(size, self.seed, epoch)
        for start in range(taken * self.batch_size, size, self.batch_size):
            trees = [self.trees[index] for index in order[start : start + self.batch_size]]
            yield make_step(trees, self.passes)


class ScoringLoader:
    """Yields a list of one batch, or of none."""

    def __init__(self, trees: Sequence[Tree], batch_size: int) -> None:
        self.trees, self.batch_size = trees, batch_size

    def __len__(self) -> int:
        return math.ceil(len(self.trees) / self.batch_size)

    def __iter__(self) -> Iterator[list[Batch]]:
        for start in range(0, len(self.trees), self.batch_size):
            share = _own_share(self.trees[start : start + self.batch_size])
            yield [collate(share)] if share else []


def _own_share(trees: Sequence[Tree]) -> list[Tree]:
    return deal(trees, ranks.world_size())[ranks.rank()]
