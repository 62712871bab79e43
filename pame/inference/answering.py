"""The one path from trees to replies. Validation, `evaluate`, `generate` and the Python API all take it."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby

import torch
from torch import Tensor

from pame.config import DecodeConfig
from pame.dialogue import VISION, Controls
from pame.encoding.batch import Batch, collate
from pame.encoding.tokens import NONE, Tokens
from pame.encoding.tree import Tree
from pame.errors import SMALLER_BATCHES, curing_out_of_memory
from pame.inference.beams import search_beams
from pame.inference.controls import read_controls, settle_controls
from pame.inference.decoding import Decoder, sample
from pame.inference.reply import Reply
from pame.inference.trunk_cache import TrunkCache
from pame.model.bundle import Bundle

UNFINISHED = "\ufffd "  # what the first bytes of a character decode to, until a later token brings the rest


class Answering:
    """A batch whose trunks have been read. Any number of replies are scored and written on their cache.

    It lays out the branches anew, so none of the hindsight labels that a tree may hold reaches a result.
    """

    def __init__(
        self, bundle: Bundle, batch: Batch, settings: DecodeConfig, cache: TrunkCache | None = None
    ) -> None:
        self.bundle, self.batch, self.settings, network = bundle, batch, settings, bundle.network
        # Where there is a reference, a dialogue's keys would describe it.
        self.asked = [
            read_controls(bundle, b.dialogue.asked, f"Dialogue {b.dialogue.id}: ") if b.is_new else Controls()
            for b in batch.branches
        ]
        self.context, self.emotion_logits = cache.prefill(network, batch) if cache else network.prefill(batch)
        # Counted from the end, as turns that were in the cache have no logits.
        answered = [branch.turn - len(batch.turns) for branch in batch.branches]
        self.emotion_chances = bundle.emotion_chances(self.emotion_logits[answered])

    def controls(self) -> list[Controls]:
        """What each reply is written under."""
        speakers = (self.batch.turns[branch.turn].personality for branch in self.batch.branches)
        parts = zip(self.asked, map(self._perceived_emotion, self.emotion_chances), speakers, strict=True)
        return [settle_controls(self.bundle, *part) for part in parts]

    def losses(self, replies: Sequence[str]) -> Sequence[Tensor]:
        """For each branch, those of the tokens of its reply."""
        if not replies:
            return []
        tokens = self._branches([[controls] for controls in self.controls()], replies)
        lengths = tokens.turn[tokens.target != NONE].unique_consecutive(return_counts=True)[1].tolist()
        return self.bundle.network.score(tokens, self.context).split(lengths)

    def token_ids(self, seed: int) -> list[list[int]]:
        replies: list[list[int]] = [[] for _ in self.batch.branches]
        for chosen in self._steps(seed) if replies else ():
            for reply, token in chosen:
                replies[reply].append(token)
        return replies

    def replies(self, seed: int) -> list[Reply]:
        return [*map(self._whole, self._without_text(), self.token_ids(seed))]

    def fixed_replies(self) -> list[Reply]:
        """For dialogues that the guard has referred: what was perceived, and a text that no model wrote."""
        return [
            replace(
                reply,
                text=branch.dialogue.fixed_reply or "",
                crisis=True,
                controls={"replier": branch.replier},
            )
            for branch, reply in zip(self.batch.branches, self._without_text(), strict=True)
        ]

    def growing_reply(self, seed: int) -> Iterator[Reply]:
        """Of the only branch: before its first token, after each, and whole."""
        if self.batch.branches[0].dialogue.fixed_reply:
            [fixed] = self.fixed_replies()
            yield from (replace(fixed, text=""), fixed)
            return
        [reply] = self._without_text()
        ids: list[int] = []
        yield reply
        for chosen in self._steps(seed):
            ids += [token for _, token in chosen]
            text = self.bundle.tokenizer.decode(ids).rstrip(UNFINISHED)
            yield replace(reply, text=text, completion_tokens=len(ids))
        yield self._whole(reply, ids)

    def _steps(self, seed: int) -> Iterator[list[tuple[int, int]]]:
        batch, variants = self.batch, []
        for branch, asked, controls in zip(batch.branches, self.asked, self.controls(), strict=True):
            # Guidance strengthens what the user chose, and never a guess.
            bare = replace(controls, intent=None, emotion=None if asked.emotion else controls.emotion)
            if asked.persona or batch.turns[branch.turn].personality.given:
                bare = replace(bare, personality=None, persona=None)
            variants.append(
                [controls, bare] if bare != controls and self.settings.guidance > 1 else [controls]
            )
        trunks, prompts = (
            batch.tokens[~batch.tokens.in_branch],
            self._branches(variants, [None] * len(variants)),
        )
        decoder = Decoder(
            self.bundle.network, self.context, trunks, prompts, self.bundle.tokenizer.marks, self.settings
        )
        if self.settings.num_beams > 1:
            yield from search_beams(decoder, len(variants))
        else:
            yield from sample(decoder, [random.Random(f"{seed}:{branch.draw}") for branch in batch.branches])
        self.context.attention.forget_branches()

    def _branches(self, variants: Sequence[Sequence[Controls]], replies: Sequence[str | None]) -> Tokens:
        encoder, labels, rows = self.bundle.encoder, self.bundle.network.labels, []
        for branch, controls, reply in zip(self.batch.branches, variants, replies, strict=True):
            self.context.emotion[branch.turn] = (
                labels.index(controls[0].emotion) if controls[0].emotion else NONE
            )
            for number, variant in enumerate(controls):
                rows += [(*row, branch.tree, number) for row in encoder.branch_rows(branch, variant, reply)]
        ids, position, speaker, role, turn, target, tree, number_of = self.batch.label.new_tensor(rows).T
        return Tokens(ids, position, speaker, role, tree, turn, target, number_of)

    def _perceived_emotion(self, chances: list[float], however_unsure: bool = False) -> str | None:
        """A model that obeys its controls would obey a wrong guess too, so it gets only a sure one."""
        network = self.bundle.network
        least = 0 if however_unsure or not network.settings.chat_template else self.settings.emotion_threshold
        return network.labels[chances.index(max(chances))] if chances and not max(chances) < least else None

    def _without_text(self) -> Iterator[Reply]:
        network = self.bundle.network
        for branch, asked, controls, chances in zip(
            self.batch.branches, self.asked, self.controls(), self.emotion_chances, strict=True
        ):
            turn = self.batch.turns[branch.turn]
            if asked.emotion:
                chances = [float(label == asked.emotion) for label in network.labels]
            yield Reply(
                text="",
                emotion=self._perceived_emotion(chances, however_unsure=True),
                personality=turn.personality.type,
                emotion_probabilities=dict(zip(network.labels, chances, strict=True)),
                personality_probabilities=turn.personality.probabilities,
                with_picture=network.settings.takes(VISION) and VISION in turn.streams,
                streams=tuple(sorted(filter(network.settings.takes, turn.streams))),
                controls={name: value for name, value in asdict(controls).items() if value}
                | {"replier": branch.replier},
                prompt_tokens=branch.fork + len(self.bundle.encoder.branch_rows(branch, controls, None)),
            )

    def _whole(self, reply: Reply, ids: Sequence[int]) -> Reply:
        text, cut_off = self.bundle.tokenizer.decode(ids), len(ids) == self.settings.max_steps
        return replace(reply, text=text, cut_off=cut_off, completion_tokens=len(ids))


@torch.no_grad()
@curing_out_of_memory(SMALLER_BATCHES)
def answer_trees(bundle: Bundle, trees: Sequence[Tree], settings: DecodeConfig, seed: int) -> list[Reply]:
    """A reply for each branch, on the device where the network is."""
    device, replies = next(bundle.network.parameters()).device, []
    for is_fixed, group in groupby(trees, key=lambda tree: bool(tree.dialogue.fixed_reply)):
        alike = list(group)
        for start in range(0, len(alike), settings.batch_size):
            batch = collate(alike[start : start + settings.batch_size]).to(device)
            answering = Answering(bundle, batch, settings)
            replies += answering.fixed_replies() if is_fixed else answering.replies(seed)
    return replies
