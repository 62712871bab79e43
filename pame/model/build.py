"""A model's starting weights: from `model.base`, or from an earlier run."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from pame.config import ModelConfig
from pame.dialogue import TYPES, VISION
from pame.encoding.batch import Batch
from pame.encoding.chat_tree import ChatHabits
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tokens import plain_tokens
from pame.encoding.turn_text import TurnTokenizer
from pame.features.stream import Senses
from pame.model.attention import TreeAttention
from pame.model.backbones.base import Backbone, is_large
from pame.model.backbones.loading import load_base
from pame.model.backbones.text_encoder import TextEncoder, load_text_encoder
from pame.model.bundle import Bundle
from pame.model.network import Network
from pame.personality.descriptions import DESCRIPTIONS
from pame.personality.indicator import Indicator

log = logging.getLogger(__name__)

LABEL_STRENGTH = 0.25  # at full strength, the backbone takes the label's word for part of the dialogue
TEXT_ONLY = Senses()
_BY_LABEL = ("controls.emotions", "emotion_head.weight", "emotion_head.bias")


@torch.no_grad()
def from_base(
    settings: ModelConfig,
    labels: Sequence[str],
    senses: Senses = TEXT_ONLY,
    frozen_dtype: torch.dtype = torch.float32,
    names_are_people: bool = True,
) -> Bundle:
    # That one labels replies, and steering is checked by the one that learnt from the other half.
    indicator = _indicator(settings) or (
        Indicator.shipped("first_half") if settings.chat_template else Indicator.load()
    )
    generator, tokenizer = load_base(settings, frozen_dtype=frozen_dtype)
    text_encoder, turn_tokenizer = _emotion_encoder(settings, names_are_people)
    network = Network(generator, settings, labels, senses.widths, text_encoder).eval()
    if network.controls:
        network.controls.type_vectors = type_vectors(generator, tokenizer)
    _name_emotions(network, tokenizer)
    by_size = "instructions" if is_large(generator.origin) else "labels"
    habits = ChatHabits(phrasing=settings.control_phrasing or by_size)
    return Bundle(network, tokenizer, indicator, senses, habits=habits, turn_tokenizer=turn_tokenizer)


@torch.no_grad()
def from_parent(
    parent: Bundle,
    settings: ModelConfig,
    labels: Sequence[str],
    senses: Senses = TEXT_ONLY,
    names_are_people: bool = True,
) -> Bundle:
    """The parent's weights under new settings and labels. A label in both sets keeps what it has learnt."""
    old = parent.network
    old.generator.set_dropout(settings.dropout)
    same_encoder = has_same_encoder(parent, settings)
    text_encoder, turn_tokenizer = _emotion_encoder(
        settings, names_are_people, parent if same_encoder else None
    )
    kept, senses = parent.senses.kept_by(senses), parent.senses.followed_by(senses)
    network = Network(old.generator, settings, labels, senses.widths, text_encoder).eval()
    afresh = ["generator.", "emotion_encoder.text."]
    if not same_encoder:
        afresh += ["emotion_encoder.", "emotion_head.", "shortcuts."]
    for name in sorted(parent.senses.widths.keys() - kept):
        change = f"another {name} encoder" if name in senses.recipes else f"another width of '{name}'"
        log.warning("The parent run had %s, so the refine encoder starts afresh.", change)
        afresh += ["refine."] if name == VISION else [f"streams.of_{name}.", f"shortcuts.of_{name}."]
    if settings.visual_width != old.settings.visual_width:
        afresh.append("refine.")
    state = {name: tensor for name, tensor in old.state_dict().items() if not name.startswith(tuple(afresh))}
    by_label = {name: state.pop(name) for name in _BY_LABEL if name in state}
    if settings.residual != old.settings.residual:
        del state["residual.from_fusion"]  # it was learnt from another starting point
    network.load_state_dict(state, strict=False, assign=True)
    _name_emotions(network, parent.tokenizer)
    for label in set(labels) & set(old.labels):
        for name, rows in by_label.items():
            network.get_parameter(name)[network.labels.index(label)] = rows[old.labels.index(label)]
    return Bundle(
        network,
        parent.tokenizer,
        _indicator(settings) or parent.indicator,
        senses,
        habits=replace(parent.habits, phrasing=settings.control_phrasing or parent.habits.phrasing),
        turn_tokenizer=turn_tokenizer,
        temperature=parent.temperature if same_encoder and old.labels == network.labels else 1.0,
    )


@torch.no_grad()
def measure_text_states(network: Network, batch: Batch) -> None:
    """Fix the statistics by which the fusion encoder standardises the generator's states."""
    trunk = batch.tokens[~batch.tokens.in_branch]
    _, text = network.read_text(trunk, network.context(batch, batch.label, use_cache=False))
    network.fusion.standardise.measure(text[trunk.is_text].float())


@torch.no_grad()
def measure_turn_states(network: Network, batch: Batch) -> None:
    """The same for the emotion encoder's."""
    if (encoder := network.emotion_encoder) and batch.turn_tokens:
        encoder.standardise.measure(encoder.turn_means(batch.turn_tokens))


def has_same_encoder(parent: Bundle, settings: ModelConfig) -> bool:
    old = parent.network.settings
    same_depth = not old.emotion_encoder or old.encoder_depth == settings.encoder_depth
    return old.emotion_encoder == settings.emotion_encoder and same_depth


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


def _emotion_encoder(
    settings: ModelConfig, names_are_people: bool, parent: Bundle | None = None
) -> tuple[TextEncoder | None, TurnTokenizer | None]:
    if not settings.emotion_encoder:
        return None, None
    if parent and parent.network.emotion_encoder and parent.turn_tokenizer:
        encoder = parent.network.emotion_encoder.text
        tokenizer = replace(parent.turn_tokenizer, names_speakers=names_are_people)
    else:
        encoder, tokenizer = load_text_encoder(
            settings.emotion_encoder, names_are_people, settings.encoder_depth
        )
    encoder.freeze(settings.encoder_frozen)
    return encoder, tokenizer
