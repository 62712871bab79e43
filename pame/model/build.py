"""A model's starting weights: from `model.base`, or from an earlier run."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from pame.config import ModelConfig
from pame.dialogue import TYPES
from pame.encoding.batch import Batch
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tokens import plain_tokens
from pame.features.encoder import Recipe
from pame.model.attention import TreeAttention
from pame.model.backbones.base import Backbone
from pame.model.backbones.loading import load_base
from pame.model.bundle import Bundle
from pame.model.network import Network
from pame.personality.descriptions import DESCRIPTIONS
from pame.personality.indicator import Indicator

log = logging.getLogger(__name__)

LABEL_STRENGTH = 0.25  # at full strength, the backbone takes the label's word for part of the dialogue
_BY_LABEL = ("controls.emotions", "emotion_head.weight", "emotion_head.bias")


@torch.no_grad()
def from_base(
    settings: ModelConfig,
    labels: Sequence[str],
    vision: Recipe | None = None,
    frozen_dtype: torch.dtype = torch.float32,
) -> Bundle:
    # That one labels replies, and steering is checked by the one that learnt from the other half.
    indicator = _indicator(settings) or (
        Indicator.shipped("first_half") if settings.chat_template else Indicator.load()
    )
    generator, tokenizer = load_base(settings, frozen_dtype=frozen_dtype)
    network = Network(generator, settings, labels).eval()
    if network.controls:
        network.controls.type_vectors = type_vectors(generator, tokenizer)
    _name_emotions(network, tokenizer)
    return Bundle(network, tokenizer, indicator, vision)


@torch.no_grad()
def from_parent(
    parent: Bundle, settings: ModelConfig, labels: Sequence[str], vision: Recipe | None = None
) -> Bundle:
    """The parent's weights under new settings and labels. A label in both sets keeps what it has learnt."""
    old = parent.network
    old.generator.set_dropout(settings.dropout)
    network = Network(old.generator, settings, labels).eval()
    state = {name: tensor for name, tensor in old.state_dict().items() if not name.startswith("generator.")}
    by_label = {name: state.pop(name) for name in _BY_LABEL if name in state}
    swapped = bool(vision and parent.vision and vision.digest != parent.vision.digest)
    if swapped:
        log.warning("The parent run had another vision encoder, so the refine encoder starts afresh.")
    if swapped or settings.visual_width != old.settings.visual_width:
        state = {name: tensor for name, tensor in state.items() if not name.startswith("refine.")}
    if settings.residual != old.settings.residual:
        del state["residual.from_fusion"]  # it was learnt from another starting point
    network.load_state_dict(state, strict=False, assign=True)
    _name_emotions(network, parent.tokenizer)
    for label in set(labels) & set(old.labels):
        for name, rows in by_label.items():
            network.get_parameter(name)[network.labels.index(label)] = rows[old.labels.index(label)]
    return Bundle(
        network, parent.tokenizer, _indicator(settings) or parent.indicator, vision or parent.vision
    )


@torch.no_grad()
def measure_text_states(network: Network, batch: Batch) -> None:
    """Fix the statistics by which the fusion encoder standardises the generator's states."""
    trunk = batch.tokens[~batch.tokens.in_branch]
    _, text = network.read_text(trunk, network.context(batch, batch.label, use_cache=False))
    network.fusion.standardise.measure(text[trunk.is_text].float())


def read_plain(generator: Backbone, texts: Sequence[Sequence[int]]) -> list[Tensor]:
    """The generator's last states for each run of token ids, with no controls."""
    tokens = plain_tokens(texts)
    attention = TreeAttention(tokens, control=False, use_cache=False)
    attention.advance(tokens)
    states = generator(generator.input_embeddings(tokens.id), tokens.position, attention)[0]
    return list(states.split([len(text) for text in texts]))


def type_vectors(generator: Backbone, tokenizer: Tokenizer) -> Tensor:
    """[16, width]: the state at a marker after each type's description, scaled to what sets it apart."""
    room = generator.shape.max_positions - 2
    descriptions = tokenizer.encode([f"{name}: {DESCRIPTIONS[name]}" for name in TYPES])
    texts = [[tokenizer.bos, *description[:room], tokenizer.marks.separator] for description in descriptions]
    states = torch.stack([text[-1] for text in read_plain(generator, texts)])
    return torch.nn.functional.normalize((states - states.mean(0)) / states.std(0).clamp(min=1e-6))


def _name_emotions(network: Network, tokenizer: Tokenizer) -> None:
    if network.controls is None:
        return
    for row, ids in enumerate(tokenizer.encode([f" {label}" for label in network.labels])):
        network.controls.emotions[row] = LABEL_STRENGTH * network.generator.input_embeddings(
            torch.tensor(ids)
        ).mean(0)


def _indicator(settings: ModelConfig) -> Indicator | None:
    return Indicator.load(Path(settings.indicator)) if settings.indicator else None
