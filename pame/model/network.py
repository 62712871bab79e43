"""The whole model: generator, refine and fusion encoders, emotion head and residual.

Under a chat template the controls are words, and there is no residual: the generator stays a plain language
model. Training reads whole trees in one pass, with gold emotions. Everything else reads the trunks first
(`prefill`), and then branches that carry the predicted emotions (`score`, and decoding). With an
emotion encoder the head reads that instead of the fusion encoder, and the generator runs only for replies.

Dimensions: T tokens, N turns, Y predicted reply tokens, L labels, W width.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache as once
from typing import cast

import torch
from torch import Tensor, nn

from pame.config import ModelConfig
from pame.dialogue import VISION
from pame.encoding.batch import Batch, StreamBatch
from pame.encoding.repeats import find_repeats
from pame.encoding.tokens import NONE, Role, Tokens
from pame.gpu import HOST, send
from pame.model.attention import TreeAttention
from pame.model.backbones.base import Backbone
from pame.model.backbones.text_encoder import TextEncoder
from pame.model.backbones.vocabulary import Offsets
from pame.model.control_embeddings import ControlEmbeddings
from pame.model.emotion import EmotionEncoder, EmotionHead, Shortcut, pool_turns
from pame.model.fusion import FusionEncoder, Scene
from pame.model.refine import Refined, RefineEncoder
from pame.model.residual import Residual

LOGIT_ROWS = 1024  # bounds the memory that scoring a large batch takes
PREFILL_TOKENS_CPU = 600  # a pass, so that its states stay in the processor's cache
# Under a chat template, the refine and fusion encoders serve the emotion head alone. As wide as a large base,
# they would take more memory to train than its adapters.
CHAT_WIDTH = 512


@dataclass
class Context:
    """What the passes over one batch share."""

    attention: TreeAttention
    streams: Callable[[], list[Refined]]  # made after the generator has run, so that its gradients come early
    scene: Callable[[], Scene]
    personality: Tensor | None  # [N], or a mixture [N, 16]
    emotion: Tensor  # [N]


@dataclass
class Output:
    token_losses: Tensor  # [Y], in the order of the batch's tokens
    emotion_logits: Tensor  # [N, L]
    turn_states: Tensor  # [N, 2 * W]: what the emotion head reads


def emotion_losses(logits: Tensor, label: Tensor) -> Tensor:
    """One for each labelled turn."""
    labelled = label != NONE
    return -logits[labelled].log_softmax(1).gather(1, label[labelled, None])[:, 0]


class Network(nn.Module):
    def __init__(
        self,
        generator: Backbone,
        settings: ModelConfig,
        labels: Sequence[str],
        widths: Mapping[str, int] | None = None,
        text_encoder: TextEncoder | None = None,
    ) -> None:
        """`widths` are its streams'. It always has a refine encoder for pictures."""
        super().__init__()
        shape, text_size, is_papers = generator.shape, generator.shape.hidden_size, not settings.chat_template
        if not is_papers and text_size > CHAT_WIDTH:
            shape = replace(shape, hidden_size=CHAT_WIDTH, num_heads=8, intermediate_size=4 * CHAT_WIDTH)
        self.hidden_size = (text_encoder or shape).hidden_size  # of what the emotion head reads
        self.settings, self.labels = settings, tuple(labels)
        self.text_depth = max(1, round(settings.text_depth * shape.num_layers))
        # In the order of use. DDP sends gradients in the reverse order, and a late one holds up the rest.
        self.controls = ControlEmbeddings(text_size, settings.speakers, len(labels)) if is_papers else None
        self.generator = generator
        self.refine = RefineEncoder(shape, settings.visual_width)
        others = {name: width for name, width in sorted((widths or {}).items()) if name != VISION}
        self.streams = nn.ModuleDict({f"of_{name}": RefineEncoder(shape, others[name]) for name in others})
        self.fusion = FusionEncoder(shape, text_size, settings.dropout)
        self.emotion_encoder = EmotionEncoder(text_encoder, shape) if text_encoder else None
        # Pictures have none, as they take the paper's way.
        self.shortcuts = nn.ModuleDict({f"of_{n}": Shortcut(others[n], self.hidden_size) for n in others})
        self.emotion_head = EmotionHead(self.hidden_size, len(labels), settings.dropout)
        self.residual = Residual(text_size) if is_papers else None

    def forward(self, batch: Batch, offsets: Offsets | None = None) -> Output:
        context = self.context(batch, batch.label, use_cache=False)
        losses, tokens, fused = batch.type_chances.new_zeros(0), batch.tokens, None
        if batch.branches or not self.emotion_encoder:
            last, fused = self._read_for_words(tokens, context)
            if batch.branches:
                losses = self._token_losses(last, fused, tokens, offsets)
            if not (self.residual or self.emotion_encoder):
                trunk = (~tokens.in_branch).nonzero()[:, 0]
                tokens, attention = tokens[trunk], TreeAttention(tokens, control=False, use_cache=False)
                attention.advance(tokens)
                fused = self.fusion(fused[trunk], attention, context.scene(), tokens.turn)
        turn_states = self._turn_states(batch, context, fused, tokens)
        return Output(losses, self.emotion_head(turn_states), turn_states)

    def prefill(
        self, batch: Batch, cache: TreeAttention | None = None, known: int = 0
    ) -> tuple[Context, Tensor]:
        """Read the trunks into a cache. Returns it, with the predicted emotions, and their logits [N, L].

        A `cache` holds the first `known` turns of a batch's only tree. They get no emotion and no logits.
        """
        context = self.context(batch, torch.full_like(batch.label, NONE), use_cache=True)
        if cache:
            context.attention = cache
            cache.forget_from(known)
        trunk = batch.tokens[~batch.tokens.in_branch & (batch.tokens.turn >= known)]
        fused = None
        if batch.branches or not self.emotion_encoder:
            parts = trunk.split_trees(PREFILL_TOKENS_CPU) if trunk.id.is_cpu else [trunk]
            fused = torch.cat([self.read(part, context)[1] for part in parts])
        turn_states = self._turn_states(batch, context, fused, replace(trunk, turn=trunk.turn - known))
        logits = self.emotion_head(turn_states[known - len(batch.turns) :])
        if self.labels:
            context.emotion[known:] = logits.argmax(1)
        return context, logits

    def score(self, branches: Tokens, context: Context) -> Tensor:
        """The losses [Y] of whole replies, after `prefill`."""
        losses = self._token_losses(*self._read_for_words(branches, context), branches)
        context.attention.forget_branches()
        return losses

    def next_logits(self, branches: Tokens, context: Context) -> Tensor:
        """[tips, vocabulary], after `prefill`. With `branches` on the host, nothing waits for the device."""
        last, fused = self._read_for_words(branches, context)
        tips = send(branches.is_tip.nonzero()[:, 0], last.device)
        return self.logits(last[tips], fused[tips])

    def context(self, batch: Batch, emotion: Tensor, use_cache: bool) -> Context:
        attention = TreeAttention(batch.tokens, bool(self.controls) and self.settings.control_mask, use_cache)
        personality = batch.type_chances if self.settings.personality_mixture else batch.personality
        kept = list(self._perceived(batch))
        streams = once(lambda: [self.refine_encoder(name).refine(name, stream) for name, stream in kept])
        scene = once(lambda: self.fusion.cross_attention.scene(streams(), len(batch.turns)))
        return Context(attention, streams, scene, personality if self.settings.personality else None, emotion)

    def read_text(self, tokens: Tokens, context: Context) -> tuple[Tensor, Tensor]:
        """The generator's last states, and the text states for the fusion encoder."""
        attention, device = context.attention, context.emotion.device
        attention.advance(on_host := tokens.to(HOST))
        if not self.controls and on_host.position[0] == 0:
            attention = attention.skipping(repeats := find_repeats(on_host), device)
            tokens = on_host[repeats.first]
        tokens = tokens.to(device)
        inputs = self.generator.input_embeddings(tokens.id)
        if self.controls:
            inputs = self.controls(inputs.float(), tokens, context.personality, context.emotion)
        last, text = self.generator(inputs, tokens.position, attention, self.text_depth)
        if attention.path is None:
            return last, text
        return last.index_select(0, attention.path), text.index_select(0, attention.path)

    def read(self, tokens: Tokens, context: Context) -> tuple[Tensor, Tensor]:
        """h and H, both [T, W]."""
        last, text = self.read_text(tokens, context)
        return last, self.fusion(text, context.attention, context.scene(), send(tokens.turn, text.device))

    def logits(self, last: Tensor, fused: Tensor) -> Tensor:
        return self.generator.logits(self._joined(last, fused)).float()

    @property
    def uses_fusion(self) -> bool:
        """Whether the fusion encoder reaches a reply or an emotion."""
        return bool(self.residual) or not self.emotion_encoder

    def refine_encoder(self, stream: str) -> RefineEncoder:
        return cast(RefineEncoder, self.refine if stream == VISION else self.streams[f"of_{stream}"])

    def own_parts(self) -> list[nn.Module]:
        """All but the pretrained models."""
        parts = [part for part in self.children() if part not in (self.generator, self.emotion_encoder)]
        encoder = self.emotion_encoder
        return [*parts, encoder.cross_attention, encoder.standardise] if encoder else parts

    def _read_for_words(self, tokens: Tokens, context: Context) -> tuple[Tensor, Tensor]:
        """H reaches a reply only through the residual, so without one the fusion encoder does not run."""
        return self.read(tokens, context) if self.residual else self.read_text(tokens, context)

    def _turn_states(self, batch: Batch, context: Context, fused: Tensor | None, tokens: Tokens) -> Tensor:
        if self.emotion_encoder:
            states = self.emotion_encoder(batch.turn_tokens, context.streams())
        else:
            assert fused is not None
            states = pool_turns(fused, tokens.turn, tokens.role == Role.TRUNK_TEXT)
        for stream in context.streams():
            if (key := f"of_{stream.name}") in self.shortcuts:
                standardise = self.refine_encoder(stream.name).standardise
                states = states + self.shortcuts[key](stream, standardise)[-len(states) :]
        return states

    def _token_losses(
        self, last: Tensor, fused: Tensor, tokens: Tokens, offsets: Offsets | None = None
    ) -> Tensor:
        predicts = tokens.target != NONE
        states, targets = self._joined(last[predicts], fused[predicts]), tokens.target[predicts]
        if offsets or torch.is_grad_enabled():
            return self.generator.token_losses(states, targets, offsets)
        parts = zip(states.split(LOGIT_ROWS), targets.split(LOGIT_ROWS), strict=True)
        return torch.cat([self.generator.token_losses(*part) for part in parts])

    def _joined(self, last: Tensor, fused: Tensor) -> Tensor:
        if self.residual is None:
            return last
        if self.settings.residual:
            return self.residual(last, fused)
        return self.residual.fusion_only(fused, self.fusion.standardise.restore(fused))

    def _perceived(self, batch: Batch) -> Iterator[tuple[str, StreamBatch]]:
        for name, stream in batch.streams.items():
            chance = self.settings.picture_dropout if name == VISION else self.settings.stream_dropout
            if self.settings.takes(name):
                yield name, stream.dropping(chance) if self.training else stream
