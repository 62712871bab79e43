"""`pame prepare`: the downloads of a run, ahead of it."""

import logging
from contextlib import closing

import torch

from pame.config import Config
from pame.data_modules.corpora import open_corpus
from pame.data_modules.streams import offered_stores
from pame.features.media import require_most
from pame.gpu import HOST
from pame.model.backbones.loading import load_base
from pame.model.backbones.text_encoder import load_text_encoder
from pame.safety.detectors import EncoderDetector
from pame.safety.guard import load_detector

log = logging.getLogger(__name__)


def prepare(config: Config) -> None:
    """Clips are not encoded here: that needs no internet, and is no work for a login node."""
    corpus = open_corpus(config.data, media=config.reads_media)
    splits = [corpus.read(split) for split in ("train", "valid")]
    log.info("%s is ready.", corpus.name)
    if config.init_from is None or config.model.lora_rank:  # adapters need their base in every stage
        load_base(config.model, as_released=True, frozen_dtype=torch.bfloat16)
        log.info("%s is ready.", config.model.base)
    if config.model.emotion_encoder:
        load_text_encoder(config.model.emotion_encoder, corpus.names_are_people)
        log.info("%s is ready.", config.model.emotion_encoder)
    for store in offered_stores(corpus, splits[0], config):
        if config.model.takes(store.sense.stream):
            for dialogues in splits:
                require_most(dialogues, store.sense)
            with closing(store):
                log.info("%s is ready.", store.recipe.encoder)
    if config.safety.guard and isinstance(guard := load_detector(config.safety, HOST), EncoderDetector):
        log.info("%s is ready.", guard.encoder.name)
