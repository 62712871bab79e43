"""Writing all of a batch's replies at once, on the cache of its trunks.

The settings mean what they do in transformers' `generate`, whose logits processors apply them. The
host keeps the books, so a step waits for the device only to learn the tokens that it chose.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pame.config import DecodeConfig
from pame.encoding.tokenizer import Marks
from pame.encoding.tokens import NONE, Role, Tokens
from pame.encoding.windows import longest_turn
from pame.errors import UserError
from pame.gpu import HOST, send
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
        self.ends, self.device = [marks.end, *marks.other_ends], context.emotion.device
        trunks, prompts = trunks.to(HOST), prompts.to(HOST)
        self.unread, self.tips, self.step = prompts, prompts[prompts.is_tip], 0
        self.processors: list[transformers.LogitsProcessor] = []
        if settings.repetition_penalty != 1:
            self.processors.append(transformers.RepetitionPenaltyLogitsProcessor(settings.repetition_penalty))
        if settings.no_repeat_ngram_size:
            self.processors.append(transformers.NoRepeatNGramLogitsProcessor(settings.no_repeat_ngram_size))
        self.paths = send(self._paths(trunks, prompts), self.device) if self.processors else None

    def scores(self, normalised: bool = False) -> Tensor:
        """[rows, vocabulary], for each row's next token."""
        scores = self._guided(self.network.next_logits(self.unread, self.context))
        if normalised:
            scores = scores.log_softmax(1)
        for processor in self.processors:
            scores = processor(self.paths, scores)
        banned = [*self.marks.banned, *self.ends * (self.step < self.settings.min_steps)]
        return scores.index_fill_(1, send(torch.tensor(banned, dtype=torch.long), self.device), -torch.inf)

    def advance(self, rows: Tensor, ids: Tensor, beams: Tensor | None = None) -> None:
        """Go on with these rows, each by its token. As `beams`, several may continue one row.

        All are on the host.
        """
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
        if self.paths is not None:
            rows, ids = send(torch.stack([rows, ids]), self.device)
            self.paths = torch.cat([self.paths[rows], ids[:, None]], 1)
        self.step += 1

    def _paths(self, trunks: Tokens, prompts: Tokens) -> Tensor:
        """[rows, tokens]: the ids from the root, after padding that lies outside the vocabulary."""
        rows, tokens = self.tips[self.tips.branch == 0], Tokens.join([trunks, prompts[prompts.branch == 0]])
        before = (tokens.tree == rows.tree[:, None]) & (tokens.turn <= rows.turn[:, None])
        on_path = (tokens.turn == rows.turn[:, None]).where(tokens.in_branch, before)
        outside = self.network.generator.shape.vocab_size
        return pad_sequence([tokens.id[row] for row in on_path], True, outside, padding_side="left")

    def _guided(self, logits: Tensor) -> Tensor:
        if not (is_bare := self.tips.branch % 2 == 1).any():
            return logits
        bare, rows = (send(which.nonzero()[:, 0], self.device) for which in (is_bare, ~is_bare))
        steered, plain = logits[bare - 1].log_softmax(1), logits[bare].log_softmax(1)
        unlikely = steered < steered.amax(1, keepdim=True) + math.log(PLAUSIBLE)
        # Lowered and not ruled out, as the other settings may leave nothing else.
        logits[bare - 1] = (plain + self.settings.guidance * (steered - plain)).where(
            ~unlikely, steered - 100
        )
        return logits[rows]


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
    Otherwise the nucleus lies among those likelier ones, so draw again from them. The result is on the host.
    """
    if top_p == 0:
        return logits.argmax(1).to(HOST)
    weights, device = logits.softmax(1), logits.device
    ids, rows = torch.full([len(logits)], NONE), torch.arange(len(logits))
    while len(rows):
        totals = weights.cumsum(1)
        draws = send(torch.tensor([1 - streams[row].random() for row in rows.tolist()]), device)
        drawn = torch.searchsorted(totals, draws[:, None] * totals[:, -1:]).clamp(max=weights.shape[1] - 1)
        weights = weights.masked_fill_(weights <= weights.gather(1, drawn), 0)
        likelier = weights.sum(1)
        ids[rows] = drawn[:, 0].masked_fill((likelier >= top_p) & (likelier > 0), NONE).to(HOST)
        again = (ids[rows] == NONE).nonzero()[:, 0]
        rows, weights = rows[again], weights[send(again, device)]
    return ids
