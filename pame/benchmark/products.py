"""Multiplications by weights: how many a forward pass has, and how many a second the device can do.

Attention's own products, which have no weights, are left out on both sides.
"""

from collections.abc import Sequence

import torch
from torch.utils.benchmark import Timer

from pame.benchmark.paper_workload import Workload
from pame.cpu import project
from pame.encoding.tree import Tree
from pame.model.backbones.base import Shape

SIDE_CPU, SIDE_GPU = 2048, 8192  # of the square matrices that are timed


def plain_products(shape: Shape, tokens: int, projected: int) -> int:
    """`projected` of the tokens go through the vocabulary projection."""
    return tokens * shape.num_layers * shape.layer_weights + projected * shape.hidden_size * shape.vocab_size


def tree_products(work: Workload, trees: Sequence[Tree], tokens: int, predicted: int) -> int:
    shape, square = work.shape, work.shape.hidden_size**2
    fusion, residual = shape.layer_weights + 2 * square, 2 * square
    pictures = [read() for tree in trees for turn in tree.turns for read in turn.streams.values()]
    refine = sum(len(picture) * (picture.shape[1] * shape.hidden_size + 6 * square) for picture in pictures)
    return plain_products(shape, tokens, predicted) + tokens * fusion + predicted * residual + refine


@torch.no_grad()
def products_a_second(device: torch.device, dtype: torch.dtype) -> float:
    """The best of a few large products, by torch's usual kernel or the one that PAME infers with."""
    side = SIDE_CPU if device.type == "cpu" else SIDE_GPU
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    names, threads = {"matrix": matrix, "project": project}, torch.get_num_threads()
    ways = ("matrix @ matrix.T", "project(matrix, matrix)")
    timings = [Timer(way, globals=names, num_threads=threads).blocked_autorange() for way in ways]
    return side**3 / min(seconds for timing in timings for seconds in timing.times)
