"""The paper's model against Hugging Face's GPT-2, on the same random weights.

Tokenising is outside the clock on both sides, and putting batches together is inside. Training warms up on
a large batch, so that the clock sees the steady state of a long run and not the first use of memory.

The paper's model also reads controls and pictures, which GPT-2 cannot. So the peers' losses and greedy
replies are compared with those of its generator, which reads their words alone.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import GPT2Config, GPT2LMHeadModel

from pame.benchmark.lap import Contender, Lap, Race, clock
from pame.benchmark.paper_workload import Workload, usual_batches
from pame.benchmark.plain import fast_options, fastest_attention, generate_plain, one_device, train_plain
from pame.benchmark.products import plain_products, tree_products
from pame.benchmark.rows import (
    GENERATING_BATCH,
    Batches,
    Row,
    dialogue_row,
    in_batches,
    packed_inputs,
    prompt_tokens,
    rows_of,
    training_inputs,
)
from pame.benchmark.steps import time_steps
from pame.cpu import keep_freed_memory, pack_weights
from pame.data_modules.sampler import count_tokens
from pame.encoding.batch import collate
from pame.encoding.tokens import Role
from pame.encoding.tree import Tree
from pame.inference.answering import answer_trees
from pame.inference.decoding import check_decoding
from pame.model.backbones.base import Backbone
from pame.model.backbones.gpt2_weights import grow
from pame.model.build import read_plain
from pame.model.bundle import Bundle
from pame.model.network import Network
from pame.personality.indicator import Indicator
from pame.training.hardware import allowing_tf32

CHECKED_REPLIES, CHECKED_STEPS = 4, 4  # of the greedy replies that are compared


def train_pame(work: Workload) -> Lap:
    bundle, size = _pame(work), work.config.data.batch_size
    loss = _generators_loss(bundle.network.generator.eval(), rows_of(work.checked, work.tokenizer))
    warm_up = max(in_batches(work.answered, size), key=count_tokens)
    seconds = time_steps(bundle, work.config, warm_up, in_batches(work.trees, size))
    tokens, predicted = count_tokens(work.trees), sum(tree.targets for tree in work.trees)
    products = 3 * tree_products(work, work.trees, tokens, predicted)
    return Lap(seconds, len(work.rows), tokens, 0, products, {"words": loss})


def train_rows(work: Workload, layout: str) -> Lap:
    batches = usual_batches(work.rows, work.config.seed)[layout]
    largest = max(batches, key=lambda batch: len(batch) * max(map(len, batch)))
    return _train(work, training_inputs, rows_of(work.checked, work.tokenizer), largest, batches)


def train_dialogue_rows(work: Workload) -> Lap:
    """In PAME's own steps."""

    def rows(trees: Sequence[Tree]) -> list[Row]:
        return [dialogue_row(rows_of([tree], work.tokenizer)) for tree in trees]

    size = work.config.data.batch_size
    warm_up = rows(max(in_batches(work.answered, size), key=count_tokens))
    return _train(work, packed_inputs, rows(work.checked), warm_up, in_batches(rows(work.trees), size))


@torch.inference_mode()
def generate_pame(work: Workload) -> Lap:
    """The steps of `pame evaluate`, with emotions predicted, but no reply may end early."""
    config, device = work.config, one_device(work.config).strategy.root_device
    bundle, steps = _pame(work), config.decode.max_steps
    check_decoding(bundle.network.eval(), settings := replace(config.decode, min_steps=steps))
    greedy = [_generators_greedy(bundle.network.generator, row) for row in _checked_prompts(work)]
    bundle.network.to(device)
    keep_freed_memory(device)  # both as in `evaluate`
    pack_weights(bundle.network.generator, torch.float32)
    answer_trees(bundle, [work.warm_up], settings, config.seed)
    start = clock(device)
    replies = answer_trees(bundle, work.answered, settings, config.seed)
    seconds = clock(device) - start
    assert all(reply.cut_off for reply in replies)
    tokens = int((collate(work.answered).tokens.role != Role.BRANCH_TEXT).sum()) + len(replies) * (steps - 1)
    products = tree_products(work, work.answered, tokens, len(replies) * steps)
    return Lap(seconds, len(replies), tokens, 0, products, greedy=greedy)


def generate_rows(work: Workload, size: int) -> Lap:
    settings, device = work.config.decode, one_device(work.config).strategy.root_device
    model, steps = torch.nn.Module.to(_plain(work), device).eval(), settings.max_steps
    sampling = {"do_sample": True, "top_p": settings.top_p, "top_k": 0, "temperature": settings.temperature}

    def answer(batch: Sequence[Row]) -> None:
        generate_plain(model, batch, steps, **(sampling if settings.top_p else {}))

    greedy = [
        str(ids)
        for batch in in_batches(_checked_prompts(work), size)
        for ids in generate_plain(model, batch, CHECKED_STEPS)
    ]
    batches = work.timed_prompts(size)
    rows = [row for batch in batches for row in batch]
    answer(rows_of([work.warm_up], work.tokenizer)[:1])
    start = clock(device)
    deque(map(answer, batches), maxlen=0)
    seconds = clock(device) - start
    prompts = prompt_tokens(batches)
    tokens, padding = prompts + len(rows) * (steps - 1), prompts - sum(len(row.history) for row in rows)
    products = plain_products(work.shape, tokens, len(rows) * steps)
    return Lap(seconds, len(rows), tokens, padding, products, greedy=greedy)


TRAIN = Race(
    "train",
    "train",
    "Training the paper's model",
    {
        "pame": Contender("PAME", train_pame),
        "dialogue_rows": Contender("GPT-2, a packed row a dialogue", train_dialogue_rows),
        "bucketed": Contender("GPT-2, a row a reply, sorted", partial(train_rows, layout="bucketed")),
        "padded": Contender("GPT-2, a row a reply, shuffled", partial(train_rows, layout="padded")),
    },
)
GENERATE = Race(
    "generate",
    "generate",
    "Generating with the paper's model",
    {
        "pame": Contender("PAME", generate_pame),
        "batched": Contender("GPT-2, batches of 32", partial(generate_rows, size=GENERATING_BATCH)),
        "single": Contender("GPT-2, one reply at a time", partial(generate_rows, size=1)),
    },
)


def _train(
    work: Workload,
    inputs_of: Callable[[Sequence[Row]], dict[str, Tensor]],
    checked: list[Row],
    warm_up: list[Row],
    batches: Batches,
) -> Lap:
    model, trainer = _plain(work).eval(), one_device(work.config)
    model.set_attn_implementation(fastest_attention(trainer))
    device = trainer.strategy.root_device
    with torch.no_grad():
        loss = model(**inputs_of(checked), use_cache=False).loss.item()
    with allowing_tf32(work.config.hardware.tf32):
        steps = train_plain(model, [warm_up, *batches], work.config, inputs_of)
        next(steps)
        start = clock(device)
        deque(steps, maxlen=0)
    seconds, tokens = clock(device) - start, sum(inputs_of(batch)["input_ids"].numel() for batch in batches)
    padding = tokens - sum(len(row) for batch in batches for row in batch)
    products = 3 * plain_products(work.shape, tokens, tokens)
    return Lap(seconds, len(work.rows), tokens, padding, products, {"words": loss})


@torch.no_grad()
def _generators_loss(generator: Backbone, rows: Sequence[Row]) -> float:
    losses = [
        generator.token_losses(states[len(row.history) - 1 : -1], torch.tensor(row.reply))
        for row, states in zip(rows, read_plain(generator, [row.ids for row in rows]), strict=True)
    ]
    return torch.cat(losses).mean().item()


def _generators_greedy(generator: Backbone, row: Row) -> str:
    ids: list[int] = []
    for _ in range(CHECKED_STEPS):
        ids.append(int(generator.logits(read_plain(generator, [row.history + ids])[0][-1:]).argmax()))
    return str(ids)


def _checked_prompts(work: Workload) -> list[Row]:
    return rows_of(work.checked, work.tokenizer)[:CHECKED_REPLIES]


def _pame(work: Workload) -> Bundle:
    generator = grow(_plain(work).transformer, work.shape, work.config.model.dropout)
    return Bundle(Network(generator, work.config.model, work.labels), work.tokenizer, Indicator.load())


def _plain(work: Workload) -> GPT2LMHeadModel:
    """It has no end token, so every reply takes all its steps."""
    shape = work.shape
    sizes = {"n_positions": shape.max_positions, "n_embd": shape.hidden_size, "n_layer": shape.num_layers}
    options: dict[str, Any] = fast_options(work.config.model.dropout) | sizes
    torch.manual_seed(work.config.seed)
    return GPT2LMHeadModel(
        GPT2Config(n_head=shape.num_heads, bos_token_id=None, eos_token_id=None, **options)
    )
