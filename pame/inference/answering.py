"""The one path from trees to replies. Validation, `evaluate`, `generate` and the Python API all take it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pame.config import DecodeConfig
from pame.encoding.batch import Batch, collate
from pame.encoding.tokens import NONE
from pame.encoding.tree import Tree
from pame.errors import SMALLER_BATCHES, curing_out_of_memory
from pame.inference.decoding import decoding_steps
from pame.inference.reply import Reply
from pame.inference.trunk_cache import TrunkCache
from pame.model.bundle import Bundle

UNFINISHED = "\ufffd "  # what the first bytes of a character decode to, until a later token brings the rest


class Answering:
    """A batch whose trunks have been read. References are scored, and replies written, on their cache."""

    def __init__(self, bundle: Bundle, batch: Batch, cache: TrunkCache | None = None) -> None:
        self.bundle, self.batch, network = bundle, batch, bundle.network
        self.context, self.emotion_logits = cache.prefill(network, batch) if cache else network.prefill(batch)
        # Counted from the end, as turns that were in the cache have no logits.
        answered = [branch.turn - len(batch.turns) for branch in batch.branches]
        self.emotion_chances = self.emotion_logits[answered].softmax(1)

    def impose_emotions(self, labels: Sequence[int]) -> None:
        """One for each branch, in place of the predicted one."""
        for branch, label in zip(self.batch.branches, labels, strict=True):
            self.context.emotion[branch.turn] = label
        self.emotion_chances = torch.eye(len(self.bundle.network.labels))[list(labels)]

    def reference_losses(self) -> Sequence[Tensor]:
        """For each branch, those of its tokens."""
        tokens = self.batch.tokens
        lengths = tokens.turn[tokens.target != NONE].unique_consecutive(return_counts=True)[1].tolist()
        return self.bundle.network.score(self.batch, self.context).split(lengths) if lengths else []

    def token_ids(self, settings: DecodeConfig, seed: int, min_steps: int = 1) -> list[list[int]]:
        replies: list[list[int]] = [[] for _ in self.batch.branches]
        for chosen in self._steps(settings, seed, min_steps):
            for reply, token in chosen:
                replies[reply].append(token)
        return replies

    def replies(self, settings: DecodeConfig, seed: int) -> list[Reply]:
        pairs = zip(self._perceived(), self.token_ids(settings, seed), strict=True)
        return [replace(reply, text=self.bundle.tokenizer.decode(ids)) for reply, ids in pairs]

    def growing_reply(self, settings: DecodeConfig, seed: int) -> Iterator[Reply]:
        """Of the only branch: before its first token, after each, and whole."""
        [reply], decode = self._perceived(), self.bundle.tokenizer.decode
        ids: list[int] = []
        yield reply
        for chosen in self._steps(settings, seed):
            ids += [token for _, token in chosen]
            yield replace(reply, text=decode(ids).rstrip(UNFINISHED))
        yield replace(reply, text=decode(ids))

    def _steps(self, settings: DecodeConfig, seed: int, least: int = 1) -> Iterator[list[tuple[int, int]]]:
        network, tokenizer = self.bundle.network, self.bundle.tokenizer
        return decoding_steps(network, self.batch, self.context, tokenizer, settings, seed, least)

    def _perceived(self) -> list[Reply]:
        """Replies without text."""
        network, emotions, replies = self.bundle.network, self.context.emotion.tolist(), []
        for branch, chances in zip(self.batch.branches, self.emotion_chances.tolist(), strict=True):
            turn, label = self.batch.turns[branch.turn], emotions[branch.turn]
            replies.append(
                Reply(
                    text="",
                    emotion=None if label == NONE else network.labels[label],
                    personality=turn.personality.type,
                    emotion_probabilities=dict(zip(network.labels, chances, strict=True)),
                    personality_probabilities=turn.personality.probabilities,
                    with_picture=network.settings.vision and turn.picture is not None,
                )
            )
        return replies


@torch.no_grad()
@curing_out_of_memory(SMALLER_BATCHES)
def answer_trees(
    bundle: Bundle, trees: Sequence[Tree], settings: DecodeConfig, seed: int, emotion: int | None = None
) -> list[Reply]:
    """A reply for each branch, on the device where the network is."""
    device, replies = next(bundle.network.parameters()).device, []
    for start in range(0, len(trees), settings.batch_size):
        answering = Answering(bundle, collate(trees[start : start + settings.batch_size]).to(device))
        if emotion is not None:
            answering.impose_emotions([emotion] * len(answering.batch.branches))
        replies += answering.replies(settings, seed)
    return replies
