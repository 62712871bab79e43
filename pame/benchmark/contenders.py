"""The six timed jobs. Each builds a model with random weights, warms it up, and then times the workload.

Tokenising is outside the clock on both sides, and putting batches together is inside. Training warms up on
a large batch, so that the clock sees the steady state of a long run and not the first use of memory.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import torch
from lightning.pytorch import Callback, Trainer
from transformers import GenerationConfig, GPT2Config, GPT2LMHeadModel

from pame.benchmark.plain import fast_options, one_device, train_plain
from pame.benchmark.products import plain_products, tree_products
from pame.benchmark.rows import Batches, padded_tokens, prompt_batches, prompt_inputs, prompt_tokens, rows_of
from pame.benchmark.workload import GENERATING_BATCH, Workload, usual_batches
from pame.data_modules.loaders import MicroBatching, ScoringLoader, make_step
from pame.data_modules.sampler import count_tokens
from pame.encoding.batch import collate
from pame.encoding.tokens import Role
from pame.encoding.tree import Tree
from pame.inference.answering import Answering
from pame.inference.decoding import check_decoding
from pame.model.backbones.gpt2_weights import random_gpt2
from pame.model.bundle import Bundle
from pame.model.network import Network
from pame.personality.indicator import Indicator
from pame.training.hardware import allowing_tf32
from pame.training.module import TrainingModule


@dataclass(frozen=True)
class Lap:
    seconds: float
    replies: int
    tokens: int  # read by the blocks, padding included
    padding: int
    products: int  # multiplications by weights


def clock(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def train_pame(work: Workload) -> Lap:
    """Through the Trainer and the module of `pame finetune`."""
    config, size, stopwatch = work.config, work.config.data.batch_size, _Stopwatch()
    batches, others = (
        [trees[at : at + size] for at in range(0, len(trees), size)] for trees in (work.trees, work.answered)
    )
    batches.insert(0, max(others, key=count_tokens))  # the same shapes would find their kernels ready
    trainer = one_device(config, max_steps=len(batches), limit_val_batches=0, enable_progress_bar=False)
    trainer.callbacks.append(stopwatch)  # type: ignore[attr-defined]
    micro_batching = MicroBatching.of(config, trainer.strategy.root_device)
    with allowing_tf32(config.hardware.tf32):
        trainer.fit(TrainingModule(_pame(work), config), _Steps(batches, micro_batching))
    tokens, predicted = count_tokens(work.trees), sum(tree.targets for tree in work.trees)
    products = 3 * tree_products(work, work.trees, tokens, predicted)
    return Lap(stopwatch.ends[-1] - stopwatch.ends[0], len(work.rows), tokens, 0, products)


def train_rows(work: Workload, layout: str) -> Lap:
    rows, device = work.rows, one_device(work.config).strategy.root_device
    batches = usual_batches(rows, work.config.seed)[layout]
    largest = max(batches, key=lambda batch: padded_tokens([batch]))
    with allowing_tf32(work.config.hardware.tf32):
        steps = train_plain(_plain(work), [largest, *batches], work.config)
        next(steps)
        start = clock(device)
        deque(steps, maxlen=0)
    seconds, tokens = clock(device) - start, padded_tokens(batches)
    products = 3 * plain_products(work.shape, tokens, tokens)
    return Lap(seconds, len(rows), tokens, tokens - sum(map(len, rows)), products)


@torch.inference_mode()
def generate_pame(work: Workload) -> Lap:
    """The steps of `pame evaluate`, with emotions predicted, but no reply may end early."""
    config, device = work.config, one_device(work.config).strategy.root_device
    bundle, steps = _pame(work), config.decode.max_steps
    check_decoding(bundle.network.to(device).eval(), config.decode)

    def answer(trees: list[Tree]) -> list[list[int]]:
        batches = (share[0].to(device) for share in ScoringLoader(trees, config.decode.batch_size))
        answerings = (Answering(bundle, batch, replace(config.decode, min_steps=steps)) for batch in batches)
        return [ids for each in answerings for ids in each.token_ids(config.seed)]

    answer([work.warm_up])
    start = clock(device)
    replies = answer(work.answered)
    seconds = clock(device) - start
    assert all(len(reply) == steps for reply in replies)
    tokens = int((collate(work.answered).tokens.role != Role.BRANCH_TEXT).sum()) + len(replies) * (steps - 1)
    products = tree_products(work, work.answered, tokens, len(replies) * steps)
    return Lap(seconds, len(replies), tokens, 0, products)


def generate_rows(work: Workload, size: int, stride: int) -> Lap:
    """It is so slow that only one batch in `stride` is timed, evenly from the short ones to the long."""
    settings, device = work.config.decode, one_device(work.config).strategy.root_device
    model, steps = _plain(work), settings.max_steps
    torch.nn.Module.to(model, device).eval()
    sampling = {"do_sample": True, "top_p": settings.top_p, "top_k": 0, "temperature": settings.temperature}
    fixed = GenerationConfig(
        max_new_tokens=steps, pad_token_id=work.tokenizer.bos, **(sampling if settings.top_p else {})
    )

    def answer(batches: Batches) -> None:
        for batch in batches:
            inputs = {name: tensor.to(device) for name, tensor in prompt_inputs(batch).items()}
            output = cast(Any, model).generate(**inputs, generation_config=fixed)
            assert output.shape[1] == inputs["input_ids"].shape[1] + steps

    batches = prompt_batches(rows_of(work.answered, work.tokenizer), size)
    batches = batches[stride // 2 :: stride] or batches
    rows = [row for batch in batches for row in batch]
    answer([rows_of([work.warm_up], work.tokenizer)[:1]])
    start = clock(device)
    answer(batches)
    seconds = clock(device) - start
    prompts = prompt_tokens(batches)
    tokens, padding = prompts + len(rows) * (steps - 1), prompts - sum(len(row.history) for row in rows)
    return Lap(seconds, len(rows), tokens, padding, plain_products(work.shape, tokens, len(rows) * steps))


CONTENDERS: dict[str, dict[str, Callable[[Workload], Lap]]] = {
    "train": {
        "pame": train_pame,
        "padded": partial(train_rows, layout="padded"),
        "bucketed": partial(train_rows, layout="bucketed"),
    },
    "generate": {
        "pame": generate_pame,
        "single": partial(generate_rows, size=1, stride=16),
        "batched": partial(generate_rows, size=GENERATING_BATCH, stride=3),
    },
}


class _Stopwatch(Callback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.ends.append(clock(trainer.strategy.root_device))


@dataclass
class _Steps:
    """With a length, or Lightning would put the first timed batch together ahead of the clock."""

    batches: list[list[Tree]]
    micro_batching: MicroBatching

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterable[Any]:
        return (make_step(trees, self.micro_batching) for trees in self.batches)


def _pame(work: Workload) -> Bundle:
    generator = random_gpt2(work.shape, work.config.model.dropout, GPT2Config().initializer_range)
    return Bundle(Network(generator, work.config.model, work.labels), work.tokenizer, Indicator.load())


def _plain(work: Workload) -> GPT2LMHeadModel:
    """It has no end token, so every reply takes all its steps."""
    shape = work.shape
    sizes = {"n_positions": shape.max_positions, "n_embd": shape.hidden_size, "n_layer": shape.num_layers}
    options: dict[str, Any] = fast_options(work.config.model.dropout) | sizes
    return GPT2LMHeadModel(
        GPT2Config(n_head=shape.num_heads, bos_token_id=None, eos_token_id=None, **options)
    )
