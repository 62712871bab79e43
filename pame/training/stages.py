"""`pame pretrain` and `pame finetune`."""

import logging
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

from pame.config import Config
from pame.data_modules.check import log_labels
from pame.data_modules.corpora import open_corpus
from pame.data_modules.module import DialogueDataModule, training_dialogues
from pame.data_modules.pictures import sample_tokens, training_pictures, visual_width
from pame.distributed import ranks
from pame.distributed.trainer import check_validation_interval
from pame.encoding.batch import collate
from pame.evaluation.card import CardWriter, corpora_of_format_1, corpus_entry
from pame.inference.decoding import check_room
from pame.model import build
from pame.model.bundle import Bundle
from pame.personality.history import History
from pame.runs.held_out import record_training
from pame.runs.run import Run
from pame.runs.settings import place_run
from pame.training.announce import announce
from pame.training.fitting import Job, Prepared, fit
from pame.training.module import COLUMNS, TrainingModule

log = logging.getLogger(__name__)

MEASURED_TREES = 48  # a few thousand words, for the fusion encoder's statistics


def train(stage: str, config: Config) -> Run:
    run = place_run(stage, config)
    return fit(Job(stage, config, run, _prepare, COLUMNS, [CardWriter(run)]))


def _prepare(config: Config, run: Run, trainer: Trainer) -> Prepared:
    """Every rank does this. Downloads and features are made under a lock, by whichever comes first."""
    corpus = open_corpus(config.data, media=config.model.vision)
    splits = training_dialogues(corpus, config)
    log_labels(splits["train"])
    pictures, recipe = training_pictures(corpus, splits, config)

    torch.manual_seed(config.seed)
    settings = replace(config.model, visual_width=visual_width(pictures["train"])) if recipe else config.model
    parent = Bundle.load(Path(config.init_from)) if config.init_from else None
    if parent:
        log.info("Starting from %s.", config.init_from)
        bundle = build.from_parent(parent, settings, corpus.labels, recipe)
    else:
        bundle = build.from_base(settings, corpus.labels, recipe)
    earlier = (parent.corpora or corpora_of_format_1(Run.holding(str(config.init_from)))) if parent else ()
    bundle.corpora = (*earlier, corpus_entry(config.data.name))
    if config.model.personality_history:
        bundle.history = History.of(
            splits["train"] if corpus.names_are_people else [], bundle.indicator.masked
        )
        if not corpus.names_are_people:
            log.warning("Warning: %s names roles and not people, so no speaker has a history.", corpus.name)
    check_room(bundle.network, config.decode)
    data = DialogueDataModule(corpus, splits, pictures, bundle.encoder, config)
    if parent is None or parent.network.text_depth != bundle.network.text_depth:
        build.measure_text_states(bundle.network, collate(data.trees["train"][:MEASURED_TREES]))
    if recipe and not (parent and parent.vision and parent.vision.digest == recipe.digest):
        bundle.network.refine.standardise.measure(sample_tokens(pictures["train"]))
    check_validation_interval(trainer, math.ceil(len(data.trees["train"]) / config.data.batch_size))
    if ranks.is_leader():
        announce(config, bundle, data, trainer)
    module = TrainingModule(bundle, config, data.samples(config.wandb.samples))
    note_training = partial(record_training, run, corpus, config.init_from)
    return Prepared(module, data, data.digest(), _facts(data), bundle.vision, note_training)


def _facts(data: DialogueDataModule) -> dict[str, Any]:
    turns = [(dialogue, index) for dialogue in data.splits["train"] for index in range(len(dialogue.turns))]
    pictures = data.pictures.get("train")
    seen = sum(pictures(*turn) is not None for turn in turns) if pictures else 0
    return {"turns": len(turns), "turns_with_picture": seen}
