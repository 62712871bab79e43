"""Trees -> this rank's share of each batch. No tree is repeated or dropped, so a share may be empty.

There are no workers: the trees are ready, and joining them is far quicker than a step.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch import Trainer

from pame.config import Config
from pame.data_modules.sampler import count_tokens, cut_micro_batches, deal, epoch_order
from pame.encoding.batch import Batch, collate
from pame.encoding.tokens import NONE
from pame.encoding.tree import Tree

# At 24 blocks, about 9 GB of activations on a GPU. A CPU's allocator wastes so much that 2048 take as much.
PASS_TOKENS_GPU = 8192
PASS_TOKENS_CPU = 2048


@dataclass
class Step:
    """This rank's micro-batches, and the counts of the whole step over all ranks."""

    micro_batches: list[Any]
    tokens: int
    targets: int  # predicted tokens
    labels: int  # labelled turns
    turns: int = 0

    def to(self, device: torch.device) -> "Step":
        return replace(self, micro_batches=[batch.to(device) for batch in self.micro_batches])


@dataclass(frozen=True)
class MicroBatching:
    at_least: int
    most_tokens: int

    @staticmethod
    def of(config: Config, device: torch.device) -> "MicroBatching":
        usual = PASS_TOKENS_CPU if device.type == "cpu" else PASS_TOKENS_GPU
        return MicroBatching(
            config.trainer.get("accumulate_grad_batches", 1), config.hardware.pass_tokens or usual
        )


def make_step(trees: Sequence[Tree], limits: MicroBatching, rank: int = 0, world_size: int = 1) -> Step:
    parts = cut_micro_batches(deal(trees, world_size)[rank], limits.at_least, limits.most_tokens)
    return Step(
        [*map(collate, parts)],
        tokens=count_tokens(trees),
        targets=sum(tree.targets for tree in trees),
        labels=sum(label != NONE for tree in trees for label in tree.labels),
        turns=sum(len(tree.turns) for tree in trees),
    )


@dataclass
class TrainingLoader:
    """Yields an epoch's steps from the one that the trainer has reached, so it has no state to save."""

    examples: Sequence[Any]
    config: Config
    trainer: Trainer
    make_step: Callable[[Sequence[Any], MicroBatching, int, int], Step] = make_step

    def __len__(self) -> int:
        return math.ceil(len(self.examples) / self.config.data.batch_size)

    def __iter__(self) -> Iterator[Step]:
        trainer, count, size = self.trainer, len(self.examples), self.config.data.batch_size
        epoch, taken = divmod(trainer.global_step, int(trainer.num_training_batches))
        same_batches = trainer.overfit_batches  # type: ignore[attr-defined]
        order = range(count) if same_batches else epoch_order(count, self.config.seed, epoch)
        limits = MicroBatching.of(self.config, trainer.strategy.root_device)
        for start in range(taken * size, count, size):
            examples = [self.examples[index] for index in order[start : start + size]]
            yield self.make_step(examples, limits, trainer.global_rank, trainer.world_size)


@dataclass
class ScoringLoader:
    """Yields a list of one batch, or of none."""

    trees: Sequence[Tree]
    batch_size: int
    rank: int = 0
    world_size: int = 1

    def __len__(self) -> int:
        return math.ceil(len(self.trees) / self.batch_size)

    def __iter__(self) -> Iterator[list[Batch]]:
        for start in range(0, len(self.trees), self.batch_size):
            share = deal(self.trees[start : start + self.batch_size], self.world_size)[self.rank]
            yield [collate(share)] if share else []
