"""A Hugging Face GPT-2 checkpoint -> our own, at any depth."""

import logging

import tokenizers
import torch
from torch import nn
from transformers import GPT2Config, GPT2Model, PretrainedConfig

from pame.config import ModelConfig
from pame.encoding.tokenizer import Marks, Tokenizer
from pame.errors import UserError
from pame.io.hub import load_model
from pame.model.backbones.base import Shape
from pame.model.backbones.gpt2 import Gpt2

_BLOCK_NAMES = {
    "attention.norm": "ln_1",
    "attention.input": "attn.c_attn",
    "attention.output": "attn.c_proj",
    "feed_forward.norm": "ln_2",
    "feed_forward.input": "mlp.c_fc",
    "feed_forward.output": "mlp.c_proj",
}

log = logging.getLogger(__name__)


def is_standard(config: PretrainedConfig) -> bool:
    return (
        isinstance(config, GPT2Config)
        and config.activation_function == "gelu_new"
        and config.scale_attn_weights
        and config.tie_word_embeddings
        and not config.scale_attn_by_inverse_layer_idx
    )


def gpt2_tokenizer(backend: tokenizers.Tokenizer) -> Tokenizer:
    """GPT-2 already knows that a line break parts two turns, and no turn contains one."""
    backend.no_padding()
    bos, line_break = backend.token_to_id("<|endoftext|>"), backend.encode("\n", add_special_tokens=False).ids
    if bos is None or len(line_break) != 1:
        raise UserError("model.base needs a GPT-2 tokenizer, with tokens for <|endoftext|> and a line break.")
    return Tokenizer(backend, Marks(bos, line_break[0], line_break[0], banned=(bos,)))


def gpt2_shape(config: GPT2Config, settings: ModelConfig) -> Shape:
    width, heads, inner = config.n_embd, config.n_head, config.n_inner
    if settings.random_width:
        width, heads, inner = settings.random_width, settings.random_heads, None
    if width % heads:
        raise UserError("model.random_width must be a multiple of model.random_heads.")
    positions, epsilon = settings.positions or config.n_positions, config.layer_norm_epsilon
    return Shape(config.vocab_size, positions, width, heads, settings.blocks, inner or 4 * width, epsilon)


def random_gpt2(shape: Shape, dropout: float, deviation: float = 0.1) -> Gpt2:
    """The default is about the size of GPT-2's trained embeddings."""
    generator = Gpt2(shape, dropout)
    for embedding in (generator.words, generator.positions):
        nn.init.normal_(embedding.weight, std=deviation)
    return generator


def load_gpt2(source: str, config: GPT2Config, settings: ModelConfig) -> Gpt2:
    shape = gpt2_shape(config, settings)
    if shape.max_positions > config.n_positions:
        raise UserError(f"model.positions is {settings.positions}, but {source} has {config.n_positions}.")
    if (kept := shape.num_layers) < config.n_layer:
        log.warning("Warning: model.blocks keeps %d of the %d blocks of %s.", kept, config.n_layer, source)
    return grow(load_model(GPT2Model, source), shape, settings.dropout)


def grow(source: GPT2Model, shape: Shape, dropout: float = 0.0) -> Gpt2:
    """A deeper generator interleaves copies whose output projections are zero, so it computes what `source`
    does. A shallower one keeps evenly spaced blocks."""
    config, weights, blocks = source.config, source.state_dict(), shape.num_layers
    state = {
        "words.weight": weights["wte.weight"],
        "positions.weight": weights["wpe.weight"][: shape.max_positions],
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
    with torch.device("meta"):
        generator = Gpt2(shape, dropout)
    generator.to_empty(device="cpu").load_state_dict(state)
    return generator
