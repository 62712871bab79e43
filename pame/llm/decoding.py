"""Continuing many prompts at once with a Hugging Face model.

Its `generate` reads every prompt whole, and keeps a finished row in the batch. Here, a prompt is read from
where it parts from the one before, so shared instructions and examples are read once.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from inspect import signature
from itertools import takewhile
from operator import eq
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache, GenerationConfig
from transformers.cache_utils import DynamicLayer

from pame.llm.chat import Request

MOST_ROWS, MOST_TOKENS = 32, 16_384  # in a batch, the answers' tokens included
MOST_CACHED = 2**29  # numbers in a batch's keys and values: 2 GB in fp32, and held twice while it is built


@dataclass
class Continuation:
    request: Request
    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    ended: bool = False  # by an end token, which `tokens` lacks

    def __post_init__(self) -> None:
        self.random = torch.Generator().manual_seed(self.request.seed)

    def take(self, logits: Tensor, stops: Collection[int]) -> bool:
        """Choose the next token. Returns whether there are more to come."""
        if temperature := self.request.temperature:
            token = int(torch.multinomial((logits / temperature).softmax(0), 1, generator=self.random))
        else:
            token = int(logits.argmax())
        self.ended = token in stops
        self.tokens += [token] * (not self.ended)
        return not self.ended and len(self.tokens) < self.request.max_tokens


@torch.inference_mode()
def continue_all(
    reader: "PromptReader", rows: Sequence[Continuation], stops: Collection[int]
) -> Iterator[Continuation]:
    """Yields each row as it is finished."""
    model = reader.model
    # A sliding window or a recurrent state can be neither cut back nor padded.
    plain = all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)
    if not plain or not {"cache", "position_ids"} <= signature(model.forward).parameters.keys():
        yield from (_continue_alone(model, row, stops) for row in rows)
        return
    for batch in _batches(sorted(rows, key=lambda row: row.prompt), _most_tokens(model)):
        cache, logits = reader.read([row.prompt for row in batch])
        lengths = torch.tensor([len(row.prompt) for row in batch], device=model.device)
        mask = torch.arange(int(lengths.max()), device=model.device).flip(0) < lengths[:, None]
        while True:
            going = [row.take(scores, stops) for row, scores in zip(batch, logits.float().cpu(), strict=True)]
            yield from (row for row, more in zip(batch, going, strict=True) if not more)
            if not any(going):
                break
            if not all(going):
                kept = torch.tensor(going, device=model.device).nonzero()[:, 0]
                batch, mask = [batch[place] for place in kept.tolist()], mask[kept]
                cache.batch_select_indices(kept)
            tokens = torch.tensor([row.tokens[-1:] for row in batch], device=model.device)
            positions, mask = mask.sum(1, keepdim=True), pad(mask, (0, 1), value=True)
            output = model(tokens, attention_mask=mask, position_ids=positions, cache=cache)
            logits = output.logits[:, -1]


def _continue_alone(model: Any, row: Continuation, stops: Collection[int]) -> Continuation:
    """Through `generate`, which knows every kind of cache. The row still chooses its tokens."""

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        row.take(logits[0].cpu(), stops)
        token = min(stops) if row.ended else row.tokens[-1]
        return torch.full_like(logits, -torch.inf).index_fill(1, logits.new_tensor([token]).long(), 0)

    ids = torch.tensor([row.prompt], device=model.device)
    model.generation_config = GenerationConfig(eos_token_id=sorted(stops) or None, pad_token_id=0)
    limit = row.request.max_tokens
    model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=limit, logits_processor=[choose])
    return row


def _most_tokens(model: Any) -> int:
    config = model.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return min(MOST_TOKENS, MOST_CACHED // (2 * config.num_hidden_layers * heads * width))


def _batches(rows: Sequence[Continuation], most_tokens: int) -> list[list[Continuation]]:
    batches: list[list[Continuation]] = [[]]
    for row in rows:
        joined = [*batches[-1], row]
        tokens = len(joined) * max(len(member.prompt) + member.request.max_tokens for member in joined)
        if batches[-1] and (len(joined) > MOST_ROWS or tokens > most_tokens):
            batches.append([])
        batches[-1].append(row)
    return batches if rows else []


class PromptReader:
    """It reads each prompt from where that parts from the one before."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.last: list[int] = []
        self.layers: list[tuple[Tensor, Tensor]] = []  # the keys and values of `last`

    def read(self, prompts: Sequence[list[int]]) -> tuple[Any, Tensor]:
        """One cache for all, padded on the left, and the logits of each first token."""
        caches, logits, longest = [], [], max(map(len, prompts))
        for prompt in prompts:
            shared = len([*takewhile(bool, map(eq, self.last, prompt[:-1]))])
            known = [(keys[:, :, :shared], values[:, :, :shared]) for keys, values in self.layers]
            ids = torch.tensor([prompt[shared:]], device=self.model.device)
            cache = DynamicCache(known or None)
            output = self.model(ids, cache=cache, use_cache=True, logits_to_keep=1)
            self.last, self.layers = prompt, [(layer.keys, layer.values) for layer in cast(Any, cache).layers]
            caches.append(self.layers)
            logits.append(output.logits[0, -1])

        def joined(parts: Sequence[Tensor]) -> Tensor:
            return torch.cat([pad(part, (0, 0, longest - part.shape[2], 0)) for part in parts])

        layers = [tuple(map(joined, zip(*layer, strict=True))) for layer in zip(*caches, strict=True)]
        return DynamicCache(layers), torch.stack(logits)
