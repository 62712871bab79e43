"""Writing all of a batch's replies at once, on the cache of its trunks.

The settings mean what they do in transformers' `generate`, whose logits processors apply them.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
import transformers
from torch import Tensor

from pame.config import DecodeConfig
from pame.encoding.tokenizer import Marks
from pame.encoding.tokens import Role, Tokens
from pame.encoding.windows import longest_turn
from pame.errors import UserError
from pame.model.network import Context, Network

# Guidance chooses among tokens that are at least this share as likely as the best, or it would pick
# nonsense for being still rarer without the controls.
PLAUSIBLE = 0.02


def check_decoding(network: Network, settings: DecodeConfig) -> None:
    if settings.max_steps > (room := longest_turn(network.generator.shape.max_positions)):
        raise UserError(f"decode.max_steps is {settings.max_steps}, and this model has room for {room}.")
    if settings.min_steps > settings.max_steps:
        raise UserError(f"decode.min_steps is {settings.min_steps}. Raise decode.max_steps to match.")
    if settings.guidance != 1 and not network.settings.chat_template:
        raise UserError("decode.guidance is for a model that was trained with `-c chat`. Leave it out.")


class Decoder:
    """A row is a reply, or one of its beams. A row's branch is even, and may be followed by an odd one
    without the controls, from which guidance pushes it away."""

    def __init__(
        self,
        network: Network,
        context: Context,
        trunks: Tokens,
        prompts: Tokens,
        marks: Marks,
        settings: DecodeConfig,
    ) -> None:
        self.network, self.context, self.settings, self.marks = network, context, settings, marks
        self.ends = [marks.end, *marks.other_ends]
        self.unread, self.tips, self.step = prompts, prompts[prompts.is_tip], 0
        self.processors: list[transformers.LogitsProcessor] = []
        if settings.repetition_penalty != 1:
            self.processors.append(transformers.RepetitionPenaltyLogitsProcessor(settings.repetition_penalty))
        if settings.no_repeat_ngram_size:
            self.processors.append(transformers.NoRepeatNGramLogitsProcessor(settings.no_repeat_ngram_size))
        rows = self.tips[self.tips.branch == 0]
        self.paths = [  # each row's ids from the root
            torch.cat(
                [
                    trunks.id[(trunks.tree == tree) & (trunks.turn <= turn)],
                    prompts.id[(prompts.turn == turn) & (prompts.branch == 0)],
                ]
            )
            for tree, turn in (zip(rows.tree, rows.turn, strict=True) if self.processors else ())
        ]

    def scores(self, normalised: bool = False) -> Tensor:
        """[rows, vocabulary], for each row's next token."""
        last, fused = self.network.read(self.unread, self.context)
        scores = self._guided(self.network.logits(last[self.unread.is_tip], fused[self.unread.is_tip]))
        if normalised:
            scores = scores.log_softmax(1)
        for row, path in enumerate(self.paths):
            for processor in self.processors:
                scores[row] = processor(path[None], scores[row : row + 1])[0]
        scores[:, [*self.marks.banned, *self.ends * (self.step < self.settings.min_steps)]] = -torch.inf
        return scores

    def advance(self, rows: Tensor, ids: Tensor, beams: Tensor | None = None) -> None:
        """Go on with these rows, each by its token. As `beams`, several may continue one row."""
        row_of_tip = (self.tips.branch % 2 == 0).cumsum(0) - 1
        new, tip = (rows[:, None] == row_of_tip).nonzero().T
        tips = self.tips[tip]
        branch = tips.branch if beams is None else 2 * beams[new] + tips.branch % 2
        if beams is not None:
            self.context.attention.copy_branches(tips.turn, tips.branch, branch)
        role = torch.full_like(branch, Role.BRANCH_TEXT)
        self.unread = self.tips = replace(
            tips, id=ids[new], position=tips.position + 1, role=role, branch=branch
        )
        if self.paths:
            self.paths = [
                torch.cat([self.paths[row], id[None]]) for row, id in zip(rows.tolist(), ids, strict=True)
            ]
        self.step += 1

    def _guided(self, logits: Tensor) -> Tensor:
        is_bare = self.tips.branch % 2 == 1
        if not len(bare := is_bare.nonzero()[:, 0]):
            return logits
        steered, plain = logits[bare - 1].log_softmax(1), logits[bare].log_softmax(1)
        unlikely = steered < steered.amax(1, keepdim=True) + math.log(PLAUSIBLE)
        # Lowered and not ruled out, as the other settings may leave nothing else.
        logits[bare - 1] = (plain + self.settings.guidance * (steered - plain)).where(
            ~unlikely, steered - 100
        )
        return logits[~is_bare]


def sample(decoder: Decoder, streams: Sequence[random.Random]) -> Iterator[list[tuple[int, int]]]:
    """For each step, the replies that go on, with their new tokens. Each has its own random numbers."""
    settings, running = decoder.settings, list(range(len(streams)))
    while running and decoder.step < settings.max_steps:
        logits = decoder.scores()
        if settings.temperature != 1:
            logits = logits.sub_(logits.amax(1, keepdim=True)).div_(settings.temperature)
        if 0 < settings.top_k < logits.shape[1]:
            logits = logits.masked_fill_(logits < logits.topk(settings.top_k).values[:, -1:], -torch.inf)
        ids = sample_nucleus(logits, settings.top_p, [streams[reply] for reply in running])
        rows = torch.isin(ids, ids.new_tensor(decoder.ends), invert=True).nonzero()[:, 0]
        running = [running[row] for row in rows.tolist()]
        yield list(zip(running, ids[rows].tolist(), strict=True))
        decoder.advance(rows, ids[rows])


def sample_nucleus(logits: Tensor, top_p: float, streams: Sequence[random.Random]) -> Tensor:
    """A token for each row of [rows, vocabulary], from the likeliest ones whose mass first reaches `top_p`.

    This needs no sort. Draw from all tokens, and keep the draw if the likelier ones hold less than `top_p`.
    Otherwise the nucleus lies among those likelier ones, so draw again from them.
    """
    weights = logits.softmax(1)
    ids = logits.new_empty(len(logits), dtype=torch.long)
    rows = torch.arange(len(logits), device=logits.device)
    while len(rows):
        totals = weights.cumsum(1)
        draws = totals.new_tensor([1 - streams[row].random() for row in rows.tolist()])
        drawn = torch.searchsorted(totals, draws[:, None] * totals[:, -1:]).clamp(max=weights.shape[1] - 1)
        ids[rows] = drawn[:, 0]
        weights = weights.masked_fill_(weights <= weights.gather(1, drawn), 0)
        likelier = weights.sum(1)
        again = (likelier >= top_p) & (likelier > 0)
        rows, weights = rows[again], weights[again]
    return ids
