"""Which backbone a model has: the one that `model.base` names, or the one that it was saved with."""

from contextlib import AbstractContextManager
from dataclasses import replace

import torch
from transformers import AutoConfig, AutoTokenizer

from pame.config import ModelConfig
from pame.encoding.tokenizer import Tokenizer
from pame.errors import UserError
from pame.io.hub import loading
from pame.model.backbones.base import Backbone, Shape
from pame.model.backbones.gpt2 import Gpt2
from pame.model.backbones.gpt2_weights import gpt2_tokenizer, is_standard, load_gpt2

restore_tokenizer = gpt2_tokenizer


def loading_base(base: str) -> AbstractContextManager[str]:
    cure = "Give model.base a Hugging Face id or, with no network, a folder that holds a copy of the model."
    return loading("base model", base, cure)


def load_base(settings: ModelConfig, as_released: bool = False) -> tuple[Backbone, Tokenizer]:
    """`model.base` made ready for training, unless it is wanted `as_released`."""
    with loading_base(settings.base) as source:
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        if not is_standard(config):
            raise UserError(f"model.base: '{settings.base}' is not a standard GPT-2. Try {ModelConfig.base}.")
        tokenizer = gpt2_tokenizer(AutoTokenizer.from_pretrained(source).backend_tokenizer)
        if as_released and not settings.random_width:
            settings = replace(settings, blocks=config.n_layer)
        generator = load_gpt2(source, config, settings)
    if not as_released:
        generator.centre_vocabulary()
    return generator, tokenizer


def empty_backbone(shape: Shape, settings: ModelConfig) -> Backbone:
    """For stored weights to be assigned to."""
    with torch.device("meta"):
        return Gpt2(shape, settings.dropout)
