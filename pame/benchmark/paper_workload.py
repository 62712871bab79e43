"""The dialogues and the model's shape of the paper's races. No weights are downloaded."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import GPT2Config

from pame.benchmark.lap import Unavailable
from pame.benchmark.rows import (
    GENERATING_BATCH,
    Batches,
    Row,
    padded_tokens,
    prompt_batches,
    prompt_tokens,
    random_batches,
    rows_of,
    sorted_batches,
)
from pame.config import Config
from pame.data_modules.corpora import open_corpus
from pame.data_modules.sampler import count_tokens
from pame.data_modules.selection import scored_replies
from pame.dialogue import VISION, Dialogue
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tree import Tree, TreeEncoder
from pame.errors import UserError
from pame.model.backbones.base import Shape
from pame.model.backbones.gpt2_weights import gpt2_shape, gpt2_tokenizer
from pame.personality.indicator import Indicator

DRAWS = 1000
ANSWERED_TIMES = 4  # as many dialogues as are trained on, or sorted batches of 32 would be a third padding
CHECKED_DIALOGUES = 3
STRIDES = {1: 16, GENERATING_BATCH: 3}  # by the size of a batch


@dataclass
class Workload:
    config: Config
    shape: Shape
    tokenizer: Tokenizer
    labels: Sequence[str]
    trees: list[Tree]  # trained on
    answered: list[Tree]
    warm_up: Tree  # answered before the clock starts
    whole: dict[str, float]  # `tokens_a_reply` of the whole training split
    whole_prompts: float  # tokens a reply there, padding included, in batches for generating

    @property
    def rows(self) -> list[Row]:
        return rows_of(self.trees, self.tokenizer)

    @property
    def checked(self) -> list[Tree]:
        """On which the contenders' losses and greedy replies are compared."""
        return sorted(self.trees, key=lambda tree: len(tree.rows))[:CHECKED_DIALOGUES]

    def timed_prompts(self, size: int) -> Batches:
        """The peers are so slow that only some batches are timed, evenly from the short ones to the long."""
        batches, stride = prompt_batches(rows_of(self.answered, self.tokenizer), size), STRIDES[size]
        return batches[stride // 2 :: stride] or batches


def usual_batches(rows: Sequence[Row], seed: int) -> dict[str, Batches]:
    return {"padded": random_batches(rows, random.Random(seed)), "bucketed": sorted_batches(rows)}


def tokens_a_reply(trees: Sequence[Tree], rows: Sequence[Row], seed: int) -> dict[str, float]:
    """What each layout reads in training, padding included."""
    tokens = {name: padded_tokens(batches) for name, batches in usual_batches(rows, seed).items()}
    return {name: count / len(rows) for name, count in ({"tree": count_tokens(trees)} | tokens).items()}


def draw_workload(config: Config, size: int) -> Workload:
    if config.model.lora_rank or config.model.chat_template:
        raise Unavailable("`-c chat` and model.lora_rank are not for the paper's model.")
    try:
        corpus = open_corpus(config.data, media=False)
        dialogues = corpus.read("train")
    except UserError as error:
        raise Unavailable(str(error)) from None
    shape = gpt2_shape(GPT2Config(), config.model)
    tokenizer = _learn_tokenizer(dialogues, shape.vocab_size)
    encoder = TreeEncoder(
        tokenizer, Indicator.load(), corpus.labels, shape.max_positions, config.model.speakers
    )
    features = (config.vision.frames * (1 + config.vision.grid**2), config.model.visual_width)
    picture = partial(torch.randn, features) if config.model.vision else None
    trees = encoder.encode(
        dialogues, lambda d: scored_replies(corpus, d, config.data), {VISION: lambda *_: picture}
    )
    trees = [tree for tree in trees if tree.branches]
    if len(trees) < size:
        raise UserError(
            f"--dialogues is {size}, and {corpus.name} has {len(trees)} with a reply to train on."
        )
    rows = [rows_of([tree], tokenizer) for tree in trees]

    def profile(chosen: Sequence[int]) -> dict[str, float]:
        own = [row for index in chosen for row in rows[index]]
        lengths = tokens_a_reply([trees[index] for index in chosen], own, config.seed)
        return lengths | {"replies": len(own) / len(chosen)}

    whole = profile(range(len(trees)))
    trained, answered = (
        [trees[index] for index in _most_typical(profile, whole, len(trees), count, config.seed)]
        for count in (size, min(ANSWERED_TIMES * size, len(trees)))
    )
    del whole["replies"]
    every_row = [row for own in rows for row in own]
    prompts = prompt_tokens(prompt_batches(every_row, GENERATING_BATCH)) / len(every_row)
    shortest = min(trees, key=lambda tree: len(tree.rows))
    return Workload(config, shape, tokenizer, corpus.labels, trained, answered, shortest, whole, prompts)


def _most_typical(
    profile: Callable[[Sequence[int]], dict[str, float]],
    whole: dict[str, float],
    of: int,
    size: int,
    seed: int,
) -> list[int]:
    """A row's cost grows with its dialogue, so one long dialogue would decide a small sample's ratios."""
    rng = random.Random(seed)
    draws = (rng.sample(range(of), size) for _ in range(DRAWS))
    return min(draws, key=lambda draw: max(abs(math.log(v / whole[k])) for k, v in profile(draw).items()))


def _learn_tokenizer(dialogues: Sequence[Dialogue], vocabulary: int) -> Tokenizer:
    """GPT-2's algorithm on the corpus's own text, which it cuts into about as many tokens as GPT-2's."""
    learner = ByteLevelBPETokenizer()
    texts = [turn.text for dialogue in dialogues for turn in dialogue.turns]
    learner.train_from_iterator(texts, vocabulary, special_tokens=["<|endoftext|>"], show_progress=False)
    return gpt2_tokenizer(learner._tokenizer)
