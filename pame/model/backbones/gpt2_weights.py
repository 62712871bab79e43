"""A Hugging Face GPT-2 checkpoint -> our Generator, at any depth."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import nn
from transformers import AutoConfig, AutoTokenizer, GPT2Config, GPT2Model, PreTrainedModel
from transformers.utils import logging as hub_logging

from pame.config import ModelConfig
from pame.encoding.tokenizer import Tokenizer
from pame.errors import UserError, first_line
from pame.model.backbones.gpt2 import Generator, Shape

_BLOCK_NAMES = {
    "attention.norm": "ln_1",
    "attention.input": "attn.c_attn",
    "attention.output": "attn.c_proj",
    "feed_forward.norm": "ln_2",
    "feed_forward.input": "mlp.c_fc",
    "feed_forward.output": "mlp.c_proj",
}

Source = TypeVar("Source", bound=PreTrainedModel)

log = logging.getLogger(__name__)


def load_base(settings: ModelConfig, own_depth: bool = False) -> tuple[Generator, Tokenizer]:
    """`model.base` at `model.blocks`, or with `own_depth` as it was released."""
    name = os.path.expanduser(settings.base)  # noqa: PTH111 (it may be a Hub id)
    with _loading(settings.base):
        config = AutoConfig.from_pretrained(name)
    if not (
        isinstance(config, GPT2Config)
        and config.activation_function == "gelu_new"
        and config.scale_attn_weights
        and config.tie_word_embeddings
        and not config.scale_attn_by_inverse_layer_idx
    ):
        raise UserError(f"model.base: '{settings.base}' is not a standard GPT-2. Try {ModelConfig.base}.")
    with _loading(settings.base):
        tokenizer = Tokenizer(AutoTokenizer.from_pretrained(name).backend_tokenizer)
    positions = settings.positions or config.n_positions
    if width := settings.random_width:
        if width % settings.random_heads:
            raise UserError("model.random_width must be a multiple of model.random_heads.")
        shape = Shape(config.vocab_size, positions, width, settings.random_heads, settings.blocks, 4 * width)
        generator = Generator(shape, settings.dropout)
        for embedding in (generator.words, generator.positions):
            nn.init.normal_(embedding.weight, std=0.1)  # about the size of GPT-2's
        return generator, tokenizer
    if positions > config.n_positions:
        raise UserError(f"model.positions is {positions}, but {settings.base} has {config.n_positions}.")
    source = load_source(GPT2Model, settings.base)
    blocks = config.n_layer if own_depth else settings.blocks
    if blocks < config.n_layer:
        log.warning("Warning: model.blocks keeps %d of the %d blocks of %s.", blocks, config.n_layer, name)
    return grow(source, blocks, positions, settings.dropout), tokenizer


def load_source(kind: type[Source], base: str, **options: Any) -> Source:
    with _loading(base):
        return kind.from_pretrained(os.path.expanduser(base), dtype=torch.float32, **options)  # noqa: PTH111


def grow(source: GPT2Model, blocks: int, positions: int, dropout: float = 0.0) -> Generator:
    """A deeper generator interleaves copies whose output projections are zero, so it computes what `source`
    does. A shallower one keeps evenly spaced blocks."""
    config, weights = source.config, source.state_dict()
    state = {
        "words.weight": weights["wte.weight"],
        "positions.weight": weights["wpe.weight"][:positions],
        "norm.weight": weights["ln_f.weight"],
        "norm.bias": weights["ln_f.bias"],
    }
    origins = [block * config.n_layer // blocks for block in range(blocks)]
    for block, origin in enumerate(origins):
        is_copy = origin in origins[:block]
        for ours, theirs in _BLOCK_NAMES.items():
            for kind in ("weight", "bias"):
                tensor = weights[f"h.{origin}.{theirs}.{kind}"].t()  # their Conv1D is a transposed Linear
                silent = is_copy and ours.endswith("output")
                state[f"blocks.{block}.{ours}.{kind}"] = torch.zeros_like(tensor) if silent else tensor
    width = config.n_embd
    hidden = config.n_inner or 4 * width
    shape = Shape(
        config.vocab_size, positions, width, config.n_head, blocks, hidden, config.layer_norm_epsilon
    )
    with torch.device("meta"):
        generator = Generator(shape, dropout)
    generator.to_empty(device="cpu").load_state_dict(state)
    return generator


@contextmanager
def _loading(base: str) -> Iterator[None]:
    hub_logging.set_verbosity_error()
    try:
        yield
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot load model.base '{base}': {first_line(error)}\n"
            "Give a Hugging Face id or, with no network, a folder that holds a copy of the model."
        ) from None
