"""`pame pretrain` and `pame finetune`."""

import logging
import math
from dataclasses import replace
from pathlib import Path

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping

from pame.config import Config, ModelConfig
from pame.data_modules.check import log_labels
from pame.data_modules.corpora import open_corpus
from pame.data_modules.module import DialogueDataModule, training_dialogues
from pame.encoding.batch import collate
from pame.errors import UserError
from pame.model import build
from pame.model.bundle import Bundle
from pame.model.decoding import check_room
from pame.training.checkpoints import Saver
from pame.training.hardware import cpu_seconds_an_epoch, peak_memory_gb, training_precision
from pame.training.metrics_csv import MetricsCsv
from pame.training.module import VALID_LOSS, TrainingModule
from pame.training.run import Run
from pame.training.trainer import check_validation_interval, make_trainer
from pame.workflows.features import sample_tokens, training_pictures, visual_width
from pame.workflows.held_out import record_training
from pame.workflows.settings import anchor_paths

log = logging.getLogger(__name__)

MEASURED_TREES = 48  # a few thousand words, for the fusion encoder's statistics


def train(stage: str, config: Config) -> Run:
    """Train, or continue an unfinished run. Nothing is written until the settings and data have passed."""
    anchor_paths(config)
    corpus = open_corpus(config.data, media=config.model.vision)
    config.run.dir = config.run.dir or f"checkpoints/{stage if stage == 'pretrain' else corpus.name}"
    run = Run(Path(config.run.dir).expanduser())
    if config.init_from and Path(config.init_from).resolve() in (run.folder.resolve(), run.model.resolve()):
        raise UserError(f"run.dir and init_from are both {run.folder}. Choose another run.dir.")
    run.check_free_for(config)
    saver = Saver(run)
    trainer = _trainer(config, run, saver)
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
    check_room(bundle.network, config.decode)
    data = DialogueDataModule(corpus, splits, pictures, bundle.encoder, config)
    if parent is None or parent.network.text_depth != bundle.network.text_depth:
        build.measure_text_states(bundle.network, collate(data.trees["train"][:MEASURED_TREES]))
    if recipe and not (parent and parent.vision and parent.vision.digest == recipe.digest):
        bundle.network.refine.standardise.measure(sample_tokens(pictures["train"]))
    check_validation_interval(trainer, len(data.train_dataloader()))
    _announce(config, bundle, data, trainer)

    resuming = run.continues(config, bundle.vision)
    run.begin(config, resuming)
    record_training(run, corpus, config.init_from)
    if resuming:
        log.info("Continuing from %s.", run.checkpoint)
    module = TrainingModule(bundle, config.optim, config.seed)
    try:
        trainer.fit(
            module, datamodule=data, ckpt_path=run.checkpoint if resuming else None, weights_only=True
        )
    except MisconfigurationException as error:
        raise UserError(f"Lightning refuses a trainer.* setting: {error}") from None
    run.finish(
        {
            "steps": trainer.global_step,
            "best_step": saver.best_step,
            "valid_loss": saver.best_loss if math.isfinite(saver.best_loss) else None,
            "turns": sum(len(dialogue.turns) for dialogue in splits["train"]),
            "turns_with_picture": len(pictures["train"].by_turn) if pictures else 0,
            "precision": trainer.precision,
            "seconds": round(saver.seconds),
            "peak_memory_gb": round(peak_memory_gb(), 2),
        }
    )
    log.info("Kept step %d of %d in %s.", saver.best_step, trainer.global_step, run.folder)
    return run


def _trainer(config: Config, run: Run, saver: Saver) -> Trainer:
    callbacks: list[Callback] = [saver]
    if config.optim.patience:
        callbacks.insert(
            0, EarlyStopping(VALID_LOSS, patience=config.optim.patience, check_on_train_epoch_end=False)
        )
    precision = training_precision(config.trainer.get("accelerator", "auto"))
    trainer = make_trainer({"precision": precision} | config.trainer, callbacks, MetricsCsv(run.metrics))
    if trainer.max_steps == 0 or trainer.max_epochs == 0 or trainer.limit_train_batches == 0:
        raise UserError("These trainer.* settings leave no step to take. Raise max_steps or max_epochs.")
    if trainer.max_steps == -1 and trainer.max_epochs in (-1, None):
        raise UserError(
            "The learning rate's schedule needs an end. Set trainer.max_epochs or trainer.max_steps."
        )
    return trainer


def _announce(config: Config, bundle: Bundle, data: DialogueDataModule, trainer: Trainer) -> None:
    trees, network, device = data.trees["train"], bundle.network, trainer.strategy.root_device
    log.info(
        "%s: %s replies in %s tokens to train on, and %s replies to validate on.",
        data.corpus.name,
        f"{sum(len(tree.branches) for tree in trees):,}",
        f"{sum(len(tree.rows) for tree in trees):,}",
        f"{sum(len(tree.branches) for tree in data.trees['valid']):,}",
    )
    size = sum(parameter.numel() for parameter in network.parameters()) / 1e6
    log.info(
        "%d blocks, %.0fM parameters, on %s in %s.", config.model.blocks, size, device, trainer.precision
    )
    if not (config.model.vision and any(turn.picture is not None for tree in trees for turn in tree.turns)):
        lacking = f"there are no clips or images. {data.corpus.media_hint}".strip()
        log.info("Training is text-only: %s", lacking if config.model.vision else "model.vision is off.")
    if device.type != "cpu" or config.model.random_width:
        return
    epochs = trainer.max_epochs if trainer.max_epochs and trainer.max_epochs > 0 else math.inf
    if trainer.max_steps > 0:
        epochs = min(epochs, trainer.max_steps / math.ceil(len(trees) / config.data.batch_size))
    minutes = epochs * cpu_seconds_an_epoch(network.generator.shape, trees, trainer.precision) / 60
    duration = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{math.ceil(minutes)} min"
    if config.model.blocks >= ModelConfig.blocks:
        log.warning(
            "Warning: this recipe is meant for a GPU, and will take about %s on this CPU. "
            "CONFIG=cpu (or `-c cpu`) takes at most about an hour on two cores.",
            duration,
        )
    else:
        log.info("This will take about %s on this CPU.", duration)
