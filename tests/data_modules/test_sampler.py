"""Sharing a step's trees among ranks and passes."""

import random
from types import SimpleNamespace

import pytest
import torch

from pame.config import Config
from pame.data_modules.loaders import ScoringLoader, TrainingLoader
from pame.data_modules.sampler import count_tokens, cut_micro_batches, deal, epoch_order
from pame.encoding.tokens import NONE
from support.made_up import every_reply, lively_bundle, random_dialogues


def random_trees(rng):
    return [
        SimpleNamespace(rows=range(rng.randint(1, 300)), id=number) for number in range(rng.randint(0, 20))
    ]


def ids(parts):
    return sorted(tree.id for part in parts for tree in part)


def test_each_epoch_has_its_own_order_of_all_dialogues():
    first, second = (epoch_order(50, 0, epoch) for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(50)) != first != second


def test_hands_hold_every_tree_once_and_no_move_would_even_them_more():
    for rng in map(random.Random, range(300)):
        trees, count = random_trees(rng), rng.randint(1, 5)
        hands = deal(trees, count)
        assert (len(hands), ids(hands)) == (count, ids([trees]))
        most, least = max(hands, key=count_tokens), min(hands, key=count_tokens)
        assert all(len(tree.rows) >= count_tokens(most) - count_tokens(least) for tree in most)


def test_passes_hold_every_tree_once_and_keep_to_their_limits():
    for rng in map(random.Random, range(300)):
        trees, at_least, most_tokens = random_trees(rng), rng.randint(1, 4), rng.randint(100, 3000)
        passes = cut_micro_batches(trees, at_least, most_tokens)
        assert ids(passes) == ids([trees])
        assert len(passes) >= min(at_least, len(trees))
        assert all(part and (len(part) == 1 or count_tokens(part) <= most_tokens) for part in passes)
        if at_least == 1 and trees and count_tokens(trees) <= most_tokens:
            assert passes == [trees]


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_a_step_has_the_same_replies_and_true_counts_for_any_number_of_ranks(base, count):
    dialogues = random_dialogues(0, 23, turns=(2, 30))
    trees = lively_bundle(base, positions=64).encoder.encode(dialogues, every_reply)

    def steps(rank, world_size, at_least, most_tokens):
        cpu = SimpleNamespace(root_device=torch.device("cpu"))
        trainer = SimpleNamespace(global_step=0, num_training_batches=1000, overfit_batches=0, strategy=cpu)
        trainer.global_rank, trainer.world_size = rank, world_size
        config = Config(trainer={"accumulate_grad_batches": at_least})
        config.data.batch_size, config.hardware.pass_tokens = 5, most_tokens
        return list(TrainingLoader(trees, config, trainer))

    whole, shares = steps(0, 1, 1, 10**6), [steps(rank, count, 2, 100) for rank in range(count)]
    loaders = [ScoringLoader(trees, 5, rank, count) for rank in range(count)]
    scored = [branch.id for loader in loaders for share in loader for b in share for branch in b.branches]
    for step, *parts in zip(whole, *shares, strict=True):
        (batch,), passes = step.micro_batches, [batch for part in parts for batch in part.micro_batches]
        assert sorted(b.id for part in passes for b in part.branches) == sorted(b.id for b in batch.branches)
        counted = (len(batch.tokens), (batch.tokens.target != NONE).sum(), (batch.label != NONE).sum())
        assert all((part.tokens, part.targets, part.labels) == counted for part in parts)
    assert sorted(scored) == sorted(f"{d.id}:{index}" for d in dialogues for index in every_reply(d))
