"""Nucleus sampling of all of a batch's replies at once, on the cache of its trunks."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pame.config import DecodeConfig
from pame.encoding.batch import Batch
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tokens import Role
from pame.encoding.windows import longest_turn
from pame.errors import UserError
from pame.model.network import Context, Network


def check_room(network: Network, settings: DecodeConfig) -> None:
    if settings.max_steps > (room := longest_turn(network.generator.shape.max_positions)):
        raise UserError(f"decode.max_steps is {settings.max_steps}, and this model has room for {room}.")


def decoding_steps(
    network: Network,
    batch: Batch,
    context: Context,
    tokenizer: Tokenizer,
    settings: DecodeConfig,
    seed: int,
    min_steps: int = 1,
) -> Iterator[list[tuple[int, int]]]:
    """For each step, the branches that go on, with their new tokens. Each has its own random numbers."""
    streams = [random.Random(f"{seed}:{branch.draw}") for branch in batch.branches]
    running = list(range(len(streams)))
    tokens = batch.tokens[batch.tokens.in_branch & (batch.tokens.role != Role.BRANCH_TEXT)]
    for step in range(settings.max_steps):
        if not running:
            break
        last, fused = network.read(tokens, context)
        tips = tokens.is_text
        logits = network.logits(last[tips], fused[tips])
        logits[:, [tokenizer.bos] if step >= min_steps else [tokenizer.bos, tokenizer.end]] = -torch.inf
        if settings.temperature != 1:
            logits = logits.sub_(logits.amax(1, keepdim=True)).div_(settings.temperature)
        ids = sample_nucleus(logits, settings.top_p, [streams[reply] for reply in running])
        chosen = [pair for pair in zip(running, ids.tolist(), strict=True) if pair[1] != tokenizer.end]
        yield chosen
        running = [reply for reply, _ in chosen]
        tokens = tokens[tips]
        role = torch.full_like(ids, Role.BRANCH_TEXT)
        tokens = replace(tokens, id=ids, position=tokens.position + 1, role=role)[ids != tokenizer.end]
    context.attention.forget_branches()


def sample_nucleus(logits: Tensor, top_p: float, streams: Sequence[random.Random]) -> Tensor:
    """A token for each row of [rows, vocabulary], from the likeliest ones whose mass first reaches `top_p`.

    This needs no sort. Draw from all tokens, and keep the draw if the likelier ones hold less than `top_p`.
    Otherwise the nucleus lies among those likelier ones, so draw again from them.
    """
    weights = logits.softmax(1)
    ids = logits.new_empty(len(logits), dtype=torch.long)
    rows = torch.arange(len(logits), device=logits.device)
    while len(rows):
        totals = weights.cumsum(1)
        draws = totals.new_tensor([1 - streams[row].random() for row in rows.tolist()])
        drawn = torch.searchsorted(totals, draws[:, None] * totals[:, -1:]).clamp(max=weights.shape[1] - 1)
        ids[rows] = drawn[:, 0]
        weights = weights.masked_fill_(weights <= weights.gather(1, drawn), 0)
        likelier = weights.sum(1)
        again = (likelier >= top_p) & (likelier > 0)
        rows, weights = rows[again], weights[again]
    return ids
