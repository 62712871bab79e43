"""A language model's perplexity of each sentence, after the token that begins a text."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM

from pame.io.paths import Name
from pame.sentence_models.pretrained import Pretrained


class SentencePerplexity:
    def __init__(self, name: Name) -> None:
        self.pretrained = Pretrained.load(
            AutoModelForCausalLM, "language model", name, "Check --perplexity-model."
        )
        tokenizer = self.pretrained.tokenizer
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "right"
        self.first: int = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id

    def scores(self, texts: Sequence[str]) -> list[float]:
        return self.pretrained.read(texts, self._perplexities, add_special_tokens=False)

    def _perplexities(self, batch: Any) -> list[float]:
        targets, mask = batch["input_ids"], batch["attention_mask"]
        inputs = torch.cat([torch.full_like(targets[:, :1], self.first), targets[:, :-1]], 1)
        logits = self.pretrained.model(inputs, use_cache=False).logits
        losses = cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view_as(targets)
        return ((losses * mask).sum(1) / mask.sum(1)).exp().tolist()
