"""The two stages of training, for Python and for the commands."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger

from pame.config import Config, listed
from pame.data_modules.check import log_labels
from pame.data_modules.corpora import open_corpus
from pame.data_modules.corpus import Corpus
from pame.data_modules.hindsight import Hindsight
from pame.data_modules.in_memory import Data, GivenDialogues, read_data
from pame.data_modules.module import DialogueDataModule
from pame.data_modules.selection import scored_replies, training_dialogues
from pame.data_modules.streams import training_streams
from pame.data_modules.terms import corpus_entry
from pame.dialogue import VISION, Dialogue
from pame.distributed import ranks
from pame.distributed.trainer import check_validation_interval
from pame.encoding.batch import collate
from pame.encoding.long_turns import fit_turns
from pame.encoding.tree import Tree
from pame.errors import SMALLER_MODEL, UserError, curing_out_of_memory
from pame.inference.controls import warn_of_unread_prompts
from pame.inference.decoding import check_decoding
from pame.io.paths import Name, with_home
from pame.model import build
from pame.model.backbones.loading import warn_unless_base_fits
from pame.model.bundle import Bundle
from pame.personality.history import History
from pame.runs.held_out import record_training
from pame.runs.run import Run
from pame.runs.saved_model import load_bundle, read_manifest
from pame.runs.settings import place_run, training_config
from pame.training.announce import announce
from pame.training.emphasis import Emphasis
from pame.training.fitting import Job, Prepared, fit
from pame.training.module import COLUMNS, TrainingModule

log = logging.getLogger(__name__)

MEASURED_TREES = 48  # a few thousand words, for the fusion encoder's statistics
MEASURED_TOKENS = 8192


def pretrain(
    data: Data | None = None,
    *settings: str,
    configs: Sequence[Name] = (),
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    module: type[TrainingModule] = TrainingModule,
) -> Path:
    """Train from `model.base`, by default on EmpatheticDialogues. Returns the run's folder."""
    if isinstance(data, str) and "=" in data and not with_home(data).exists():
        return train_stage("pretrain", None, (data, *settings), configs, callbacks, loggers, module)
    return train_stage("pretrain", data, settings, configs, callbacks, loggers, module)


def finetune(
    data: Data,
    *settings: str,
    configs: Sequence[Name] = (),
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    module: type[TrainingModule] = TrainingModule,
) -> Path:
    """Train from the pretrained run, on a corpus or on dialogues in memory. Returns the run's folder."""
    if data is None:
        raise UserError("The data is None. Give a corpus's name or path, or dialogues.")
    return train_stage("finetune", data, settings, configs, callbacks, loggers, module)


@torch.random.fork_rng(devices=[])  # the caller's own draws go on as if nothing had been seeded
def train_stage(
    stage: str,
    data: Data | None,
    settings: Sequence[str],
    configs: Sequence[Name] = (),
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    module: type[TrainingModule] = TrainingModule,
) -> Path:
    if not (isinstance(module, type) and issubclass(module, TrainingModule)):
        raise UserError(f"module is {module!r:.60}. Give a subclass of pame.TrainingModule, not an instance.")
    name, given = read_data(data)
    names = [*map(os.fspath, listed(configs))]
    config = training_config(stage, name, names, settings, needs_parent=False)
    if any(item.startswith("model.blocks=") for item in settings) and config.model.lora_rank:
        raise UserError("model.blocks is for a GPT-2 that is trained whole. Leave it out.")
    subclass = None if module is TrainingModule else module.__name__
    prepare, run = partial(_prepare, given, module), place_run(stage, config)
    return fit(Job(stage, config, run, prepare, COLUMNS, listed(callbacks), listed(loggers), subclass)).folder


def _prepare(
    given: GivenDialogues | None,
    module_class: type[TrainingModule],
    config: Config,
    run: Run,
    trainer: Trainer,
) -> Prepared:
    """Every rank does this. Downloads and features are made under a lock, by whichever comes first."""
    corpus = given.corpus(config.data) if given else open_corpus(config.data, media=config.reads_media)
    splits = training_dialogues(corpus, config)
    log_labels(splits["train"])
    if config.model.emotion_encoder and not corpus.labels:
        raise UserError(f"{corpus.name} has no emotion labels to train on. Set model.emotion_encoder=null.")
    streams, senses = training_streams(corpus, splits, config)

    torch.manual_seed(config.seed)
    settings = replace(config.model, visual_width=senses.widths.get(VISION, config.model.visual_width))
    frozen_dtype = torch.bfloat16 if trainer.precision == "bf16-mixed" else torch.float32
    if settings.lora_rank:
        base = (
            read_manifest(Path(config.init_from))[1]["backbone"]["base"]
            if config.init_from
            else settings.base
        )
        warn_unless_base_fits(base, frozen_dtype, settings.bits, trainer.strategy.root_device)
    parent = (
        load_bundle(Path(config.init_from), frozen_dtype, bits=settings.bits) if config.init_from else None
    )
    if parent:
        log.info("Starting from %s.", config.init_from)
        bundle = build.from_parent(parent, settings, corpus.labels, senses, corpus.names_are_people)
    else:
        bundle = build.from_base(settings, corpus.labels, senses, frozen_dtype, corpus.names_are_people)
    splits = _fitting(corpus, splits, bundle, config)
    bundle.labels_only = config.optim.reply_weight == 0 and bool(corpus.labels)
    bundle.corpora = (*(parent.corpora if parent else ()), corpus_entry(config.data.name))
    if config.model.personality_history:
        bundle.history = History.of(
            splits["train"] if corpus.names_are_people else [], bundle.indicator.masked
        )
        if not corpus.names_are_people:
            log.warning("Warning: %s names roles and not people, so no speaker has a history.", corpus.name)
    check_decoding(bundle.network, config.decode)
    warn_of_unread_prompts(bundle, bool(settings.system_prompt) or any(d.system for d in splits["train"]))
    hindsight = None
    if settings.chat_template:
        if run.was_begun_with(config):
            bundle.habits = replace(bundle.habits, phrasing=run.read_record()["phrasing"])
        replies = partial(scored_replies, corpus, settings=config.data)
        hindsight = Hindsight(splits["train"], replies, bundle.indicator, config, bundle.habits.phrasing)
        bundle.habits = hindsight.habits(not corpus.one_party_replies, bundle.habits)
    data = DialogueDataModule(corpus, splits, streams, bundle.encoder, config, hindsight, bundle.labels_only)
    _measure_states(bundle, parent, data.trees["train"], trainer.strategy.root_device)
    for name in senses.widths.keys() - (parent.senses.kept_by(senses) if parent else set()):
        bundle.network.refine_encoder(name).standardise.measure(
            streams["train"][name].sample(), name in senses.own
        )
    check_validation_interval(trainer, math.ceil(len(data.trees["train"]) / config.data.batch_size))
    if ranks.is_leader():
        announce(config, bundle, data, trainer)
    stored = bundle.network.state_dict().keys()
    module = module_class(bundle, config)
    if changed := sorted(stored ^ bundle.network.state_dict().keys()):
        raise UserError(f"{module_class.__name__} changes network.{changed[0]}. Put new parts on `self`.")
    module.samples = data.samples(config.wandb.samples)
    if hindsight and (strength := config.optim.control_emphasis):
        vocab_size = bundle.network.generator.shape.vocab_size
        module.emphasis = Emphasis(data.trees["train"], hindsight, vocab_size, strength)

    def note_data() -> None:
        record_training(run, corpus, config.init_from)
        if given:
            given.save(run.given_dialogues)

    digest = _digest(data, run, config)
    return Prepared(module, data, digest, _facts(data), bundle.senses, note_data, bundle.habits.phrasing)


def _digest(data: DialogueDataModule, run: Run, config: Config) -> str:
    """A run still continues if PAME has since learnt to read some of its clips."""
    digest, begun = data.digest(), run.was_begun_with(config) and run.read_record()["data"]
    return begun if begun and begun != digest and begun == data.digest(as_first_read=True) else digest


def _fitting(
    corpus: Corpus, splits: dict[str, list[Dialogue]], bundle: Bundle, config: Config
) -> dict[str, list[Dialogue]]:
    """A turn that would stop `evaluate` is found now, and not after the training."""
    encoder, cuts = bundle.encoder, config.data.cut_long_turns
    fitted = {split: fit_turns(encoder, splits[split], f"The {split} split", cuts) for split in splits}
    for split in () if cuts else ("valid", "test") if config.data.valid_dialogues else ("test",):
        try:
            dialogues = corpus.read(split)
        except UserError as error:
            log.warning("Warning: `evaluate` will not be able to read the %s split. %s", split, error)
        else:
            fit_turns(encoder, dialogues, f"The {split} split", cuts)
    return fitted


@curing_out_of_memory(SMALLER_MODEL)
def _measure_states(
    bundle: Bundle, parent: Bundle | None, trees: Sequence[Tree], device: torch.device
) -> None:
    """On the device, as a CPU would take long over a large base."""
    network = bundle.network
    is_measured = parent and parent.network.uses_fusion and parent.network.text_depth == network.text_depth
    if network.uses_fusion and not is_measured:
        build.measure_text_states(network.to(device), collate(_measured(trees, bundle)).to(device))
    if network.emotion_encoder and not (parent and build.has_same_encoder(parent, network.settings)):
        build.measure_turn_states(network.to(device), collate(trees[:MEASURED_TREES]).to(device))
    network.cpu()


def _measured(trees: Sequence[Tree], bundle: Bundle) -> Sequence[Tree]:
    """A stock base may be large, and keeps every layer's states."""
    totals = accumulate(len(tree.rows) for tree in trees[:MEASURED_TREES])
    return trees[
        : sum(not bundle.network.generator.origin or total <= MEASURED_TOKENS for total in totals) or 1
    ]


def _facts(data: DialogueDataModule) -> dict[str, Any]:
    counts = {name: len(stream.by_turn) for name, stream in data.streams["train"].items()}
    facts = {"turns": sum(len(dialogue.turns) for dialogue in data.splits["train"])}
    return (
        facts | {"turns_with_picture": counts.pop(VISION, 0)} | {f"turns_with_{n}": counts[n] for n in counts}
    )
