"""What a run says before it trains: its data, its model, its devices and, on a CPU, how long it will take."""

import logging
import math

from lightning.pytorch import Trainer

from pame.config import Config, ModelConfig
from pame.data_modules.module import DialogueDataModule
from pame.distributed import ranks
from pame.encoding.tokens import NONE
from pame.model.bundle import Bundle
from pame.training.hardware import cpu_seconds_an_epoch
from pame.weights.four_bits import weights_in

log = logging.getLogger(__name__)


def announce(config: Config, bundle: Bundle, data: DialogueDataModule, trainer: Trainer) -> None:
    trees, network, device = data.trees["train"], bundle.network, trainer.strategy.root_device
    what = "labels" if bundle.labels_only else "replies"
    train, valid = (
        sum(
            sum(label != NONE for label in tree.labels) if bundle.labels_only else len(tree.branches)
            for tree in data.trees[split]
        )
        for split in ("train", "valid")
    )
    tokens = sum(len(tree.rows) for tree in trees)
    counts = f"{train:,} {what} in {tokens:,} tokens to train on, and {valid:,} {what} to validate on"
    log.info("%s: %s.", data.corpus.name, counts)
    size, trained = (
        sum(weights_in(p) for p in network.parameters() if every or p.requires_grad) / 1e6
        for every in (True, False)
    )
    frozen, blocks = f" ({trained:.0f}M trained)" * (trained < size), network.generator.shape.num_layers
    where = device if ranks.world_size() == 1 else f"{ranks.world_size()} ranks ({device.type})"
    log.info("%d blocks, %.0fM parameters%s, on %s in %s.", blocks, size, frozen, where, trainer.precision)
    if ranks.world_size() > config.data.batch_size:
        log.warning("Warning: data.batch_size is for all ranks together, so some of them have nothing to do.")
    if streams := data.streams["train"]:
        log.info(
            "Streams: %s.", ", ".join(f"{name} on {len(streams[name].by_turn):,} turns" for name in streams)
        )
    else:
        lacking = f"there are no clips or images. {data.corpus.media_hint}".strip()
        log.info("Training is text-only: %s", lacking if config.model.vision else "model.vision is off.")
    if device.type != "cpu" or (config.model.random_width and not network.emotion_encoder):
        return
    epochs = trainer.max_epochs if trainer.max_epochs and trainer.max_epochs > 0 else math.inf
    if trainer.max_steps > 0:
        epochs = min(epochs, trainer.max_steps / math.ceil(len(trees) / config.data.batch_size))
    minutes = epochs * cpu_seconds_an_epoch(network, trees, trainer.precision) / 60
    minutes /= ranks.world_size()
    duration = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{math.ceil(minutes)} min"
    if config.model.blocks >= ModelConfig.blocks and (minutes > 60 or not network.generator.origin):
        log.warning(
            "Warning: this recipe is meant for a GPU, and will take about %s on this CPU. "
            "CONFIG=cpu (or `-c cpu`) takes at most about an hour on two cores.",
            duration,
        )
    else:
        log.info("This will take about %s on this CPU.", duration)
