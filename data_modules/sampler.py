"""Which trees make a step, and which rank reads each of them in which micro-batch.

A step's trees depend on the seed and the step alone. How they are shared out changes no gradient.
"""

import math
from collections.abc import Sequence

import numpy as np

from pame.encoding.tree import Tree


def epoch_order(size: int, seed: int, epoch: int) -> list[int]:
    """Batches have no padding, so lengths may mix."""
    return np.random.default_rng([seed, epoch]).permutation(size).tolist()


def count_tokens(trees: Sequence[Tree]) -> int:
    return sum(len(tree.rows) for tree in trees)


def deal(trees: Sequence[Tree], hands: int) -> list[list[Tree]]:
    """Even shares of tokens: each tree, from the longest down, goes to the hand that has least."""
    loads, hand_of = [0] * hands, {}
    for index in sorted(range(len(trees)), key=lambda index: -len(trees[index].rows)):
        hand = hand_of[index] = loads.index(min(loads))
        loads[hand] += len(trees[index].rows)
    return [[tree for index, tree in enumerate(trees) if hand_of[index] == hand] for hand in range(hands)]


def cut_micro_batches(trees: Sequence[Tree], at_least: int, most_tokens: int) -> list[list[Tree]]:
    """Each of at most `most_tokens`, but for a tree that alone has more. None is empty."""
    for count in range(max(at_least, math.ceil(count_tokens(trees) / most_tokens)), len(trees)):
        parts = deal(trees, count)
        if all(len(part) == 1 or count_tokens(part) <= most_tokens for part in parts):
            return parts
    return deal(trees, len(trees))
