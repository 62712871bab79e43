"""`pame prepare`: the downloads of a run, ahead of it."""

import logging
from contextlib import closing

import torch

from pame.config import Config
from pame.data_modules.corpora import open_corpus
from pame.features.media import require_most, with_media
from pame.features.store import FeatureStore
from pame.model.backbones.loading import load_base

log = logging.getLogger(__name__)


def prepare(config: Config) -> None:
    """Clips are not encoded here: that needs no internet, and is no work for a login node."""
    corpus = open_corpus(config.data, media=config.model.vision)
    splits = [corpus.read(split) for split in ("train", "valid")]
    log.info("%s is ready.", corpus.name)
    if config.init_from is None or config.model.lora_rank:  # adapters need their base in every stage
        load_base(config.model, as_released=True, frozen_dtype=torch.bfloat16)
        log.info("%s is ready.", config.model.base)
    if config.model.vision and any(with_media(splits[0])):
        for dialogues in splits:
            require_most(dialogues)
        with closing(FeatureStore(config.vision)) as store:
            log.info("%s is ready.", store.recipe.encoder)
