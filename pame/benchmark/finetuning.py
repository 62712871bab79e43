"""The row that PAME's figures stand beside: GPT-2 fine-tuned the usual way, on the same replies."""

import math
import random
import time
from collections.abc import Sequence
from itertools import count, islice

import torch
from tqdm import tqdm
from transformers import GPT2LMHeadModel

from pame.benchmark.plain import fast_options, train_plain
from pame.benchmark.rows import TRAINING_BATCH, Batches, Row, random_batches, rows_of
from pame.config import Config
from pame.data_modules.corpus import Corpus
from pame.data_modules.selection import scored_replies, training_dialogues
from pame.encoding.long_turns import fit_turns
from pame.encoding.tree import TreeEncoder
from pame.errors import UserError, curing_out_of_memory
from pame.io.hub import load_model
from pame.model.backbones.base import Backbone, Shape
from pame.model.backbones.gpt2_weights import grow
from pame.model.backbones.loading import loading_base
from pame.training.hardware import allowing_tf32

SMALLER = "Choose a smaller model.base, or shorten the rows with model.positions."


def finetune_plain(
    corpus: Corpus, config: Config, encoder: TreeEncoder, shape: Shape
) -> tuple[Backbone, float]:
    """Its last weights, and the seconds that the steps took."""
    if config.model.random_width:
        raise UserError("--finetune starts from the weights of model.base. Leave model.random_width out.")
    uncut = training_dialogues(corpus, config)["train"]
    dialogues = fit_turns(encoder, uncut, "The train split", config.data.cut_long_turns)
    trees = encoder.encode(dialogues, lambda d: scored_replies(corpus, d, config.data))
    rows = rows_of(trees, encoder.tokenizer)
    batches = _batches(rows, config)
    torch.manual_seed(config.seed)
    with loading_base(config.model.base) as source:
        model = load_model(GPT2LMHeadModel, source, **fast_options(config.model.dropout))
    start = time.perf_counter()
    with allowing_tf32(config.hardware.tf32), curing_out_of_memory(SMALLER):
        for loss in tqdm(train_plain(model, batches, config), "Training", len(batches), disable=None):
            if not math.isfinite(loss):
                raise UserError("The loss is no longer a number. Lower optim.lr.")
    return grow(model.transformer, shape), time.perf_counter() - start


def _batches(rows: Sequence[Row], config: Config) -> Batches:
    """`trainer.max_steps` counts steps of 8 rows here, so only epochs give both sides the same replies."""
    if not rows:
        raise UserError("The train split has no reply. A dialogue needs two turns.")
    epochs, steps = (config.trainer.get(key) for key in ("max_epochs", "max_steps"))
    limits = (
        [epochs * math.ceil(len(rows) / TRAINING_BATCH)] if isinstance(epochs, int) and epochs >= 0 else []
    )
    limits += [steps] if isinstance(steps, int) and steps >= 0 else []
    if not min(limits, default=0):
        raise UserError("Set trainer.max_epochs or trainer.max_steps to a whole number of 1 or more.")
    rng = random.Random(config.seed)
    return list(islice((batch for _ in count() for batch in random_batches(rows, rng)), min(limits)))
