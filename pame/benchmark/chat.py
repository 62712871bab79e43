"""The `chat` recipe against TRL, transformers and llama.cpp, on the same pretrained base."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.generation import BaseStreamer

from pame.benchmark import llama_server, sft
from pame.benchmark.chat_workload import ChatWorkload, Sample
from pame.benchmark.lap import Contender, Lap, Race, clock
from pame.benchmark.plain import frozen_dtype, generate_plain, one_device
from pame.benchmark.rows import GENERATING_BATCH, Row, in_batches
from pame.benchmark.steps import time_steps
from pame.benchmark.streams import time_streams
from pame.config import SafetyConfig
from pame.cpu import keep_freed_memory
from pame.data_modules.sampler import count_tokens
from pame.distributed.trainer import lone_trainer
from pame.encoding.batch import collate
from pame.encoding.tree import Tree
from pame.inference.answering import answer_trees
from pame.inference.engine import Engine
from pame.inference.loading import load_for_answering
from pame.inference.responder import Responder
from pame.io.dialogues import dialogue_to_json
from pame.io.hub import load_model
from pame.runs.saved_model import load_bundle


def train_pame(work: ChatWorkload) -> Lap:
    """The whole recipe: with controls, and with the emotion's loss."""
    trainer = one_device(work.config)
    bundle, device = load_bundle(work.folder, frozen_dtype(trainer)), trainer.strategy.root_device
    checked = {"controls": _trees(work.steps[-1]), "words": [sample.bare_tree for sample in work.steps[-1]]}
    with torch.no_grad(), trainer.precision_plugin.forward_context():
        losses = {
            name: bundle.network.to(device)(collate(trees).to(device)).token_losses.mean().item()
            for name, trees in checked.items()
        }
    seconds = time_steps(bundle, work.config, _trees(work.first_step), [*map(_trees, work.steps)])
    trees = [sample.tree for step in work.steps for sample in step]
    return Lap(seconds, sum(len(tree.branches) for tree in trees), count_tokens(trees), losses=losses)


@torch.inference_mode()
def generate_pame(work: ChatWorkload) -> Lap:
    config, trainer = work.config, lone_trainer("`bench`", work.config.trainer)
    bundle = load_for_answering(work.folder, config, device := trainer.strategy.root_device)
    keep_freed_memory(device)  # as `evaluate` does
    with trainer.precision_plugin.forward_context():
        answer_trees(bundle, [work.warm_up.tree], config.decode, config.seed)
        start = clock(device)
        replies = answer_trees(bundle, _trees(work.answered), config.decode, config.seed)
    return Lap(clock(device) - start, len(replies), greedy=[reply.text for reply in replies])


def stream_pame(work: ChatWorkload) -> Lap:
    """From text to text, as a user of `Responder` has it."""
    config = replace(work.config, safety=SafetyConfig(guard=False))  # which no peer has
    device = one_device(config).strategy.root_device
    responder = Responder(Engine(load_for_answering(work.folder, config, device), config, device))

    def stream(sample: Sample) -> tuple[str, float]:
        start, branch = time.perf_counter(), sample.tree.branches[-1]
        history = replace(branch.dialogue, turns=branch.dialogue.turns[: branch.answers + 1])
        pieces = responder.stream(dialogue_to_json(history), replier=branch.replier)
        next(pieces, None)
        waited = time.perf_counter() - start
        return pieces.finish().text, waited

    return time_streams(work, stream)


def generate_transformers(work: ChatWorkload) -> Lap:
    """In batches that are sorted by length."""
    model, rows = _merged(work), [row for sample in work.answered for row in sample.rows]

    def answer(batch: Sequence[Row]) -> list[list[int]]:
        return generate_plain(model, batch, work.config.decode.max_steps, **_greedy(work))

    order = sorted(range(len(rows)), key=lambda at: len(rows[at].history))
    answer(work.warm_up.rows)
    start = clock(model.device)
    written = [
        ids for batch in in_batches(order, GENERATING_BATCH) for ids in answer([rows[at] for at in batch])
    ]
    greedy = [work.tokenizer.decode(ids) for _, ids in sorted(zip(order, written, strict=True))]
    return Lap(clock(model.device) - start, len(rows), greedy=greedy)


def stream_transformers(work: ChatWorkload) -> Lap:
    model, steps = _merged(work), work.config.decode.max_steps

    def stream(sample: Sample) -> tuple[str, float]:
        start = time.perf_counter()
        [ids] = generate_plain(model, sample.rows[-1:], steps, arrivals := _Arrivals(), **_greedy(work))
        return work.tokenizer.decode(ids), arrivals.times[1] - start  # the prompt comes first

    return time_streams(work, stream)


def _llama_cpp(run: Any) -> dict[str, Contender]:
    return {
        "llama_cpp": Contender("llama-server", run, llama_server.obstacle),
        "llama_cpp_8bit": Contender(
            "llama-server, 8 bits", partial(run, in_8_bits=True), llama_server.obstacle
        ),
    }


TRAIN = Race(
    "chat_train",
    "train",
    "Training `chat`",
    {
        "pame": Contender("PAME", train_pame),
        "trl": Contender("TRL, a row a dialogue", sft.train_dialogues, sft.obstacle_to_dialogues),
        "trl_rows": Contender("TRL, a row a reply", sft.train_replies, sft.obstacle),
    },
)
GENERATE = Race(
    "chat_generate",
    "generate",
    "Generating a split with `chat`",
    {
        "pame": Contender("PAME", generate_pame),
        "transformers": Contender("transformers, batches of 32", generate_transformers),
        **_llama_cpp(llama_server.generate),
    },
)
STREAM = Race(
    "chat_stream",
    "stream",
    "Streaming one reply with `chat`",
    {
        "pame": Contender("PAME", stream_pame),
        "transformers": Contender("transformers", stream_transformers),
        **_llama_cpp(llama_server.stream),
    },
)


class _Arrivals(BaseStreamer):
    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, value: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def _trees(samples: Sequence[Sample]) -> list[Tree]:
    return [sample.tree for sample in samples]


def _merged(work: ChatWorkload) -> Any:
    """The base is what merging fresh adapters gives."""
    model = load_model(AutoModelForCausalLM, work.base, dtype=work.answering_dtype)
    return model.to(one_device(work.config).strategy.root_device)


def _greedy(work: ChatWorkload) -> dict[str, Any]:
    """The base's own generation settings would fill what is left out."""
    return {"suppress_tokens": work.unwritten, "repetition_penalty": 1.0, "use_cache": True}
