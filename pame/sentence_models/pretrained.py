"""A Hugging Face model with its tokenizer, from a run, a folder or a Hub id, and reading texts with it."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import transformers
from tqdm import tqdm

from pame.cpu import speed_up
from pame.gpu import default_device
from pame.io.hub import load_model, loading
from pame.io.paths import Name

BATCH_TOKENS = 2048
LONGEST = 512  # tokens, where a tokenizer does not say

Result = TypeVar("Result")
Text = TypeVar("Text", str, tuple[str, str])

log = logging.getLogger(__name__)


def for_inference(model: Any, device: torch.device | None = None) -> Any:
    speed_up(model)
    return model.to(device or default_device()).eval()


class Pretrained:
    def __init__(self, model: Any, tokenizer: Any, device: torch.device | None = None) -> None:
        self.model, self.tokenizer = for_inference(model, device), tokenizer
        self.name = str(model.name_or_path)
        self.longest = tokenizer.model_max_length if tokenizer.model_max_length < 10**6 else LONGEST

    @staticmethod
    def load(kind: Any, what: str, name: Name, cure: str, device: torch.device | None = None) -> "Pretrained":
        with loading(what, name, cure) as source:
            model = load_model(kind, source)
            return Pretrained(model, transformers.AutoTokenizer.from_pretrained(source), device)

    @torch.inference_mode()
    def read(
        self, texts: Sequence[Text], each: Callable[[Any], Sequence[Result]], **options: Any
    ) -> list[Result]:
        """`each` turns a padded batch into a result for each text or pair. Equal ones share theirs."""
        distinct = list(dict.fromkeys(texts))
        if not distinct:
            return []
        options |= {"split_special_tokens": True, "verbose": False}
        lengths = dict(zip(distinct, map(len, self.tokenizer(distinct, **options)["input_ids"]), strict=True))
        if cut := sum(length > self.longest for length in lengths.values()):
            log.warning(
                "Warning: %s reads only the first %d tokens of %d texts.", self.name, self.longest, cut
            )
        options |= {"padding": True, "truncation": True, "max_length": self.longest, "return_tensors": "pt"}
        results: dict[Text, Result] = {}
        for batch in tqdm(by_length(lengths), self.name, leave=False, disable=None, delay=2):
            results |= zip(batch, each(self.tokenizer(batch, **options).to(self.model.device)), strict=True)
        return [results[text] for text in texts]


def by_length(lengths: dict[Result, int]) -> list[list[Result]]:
    """Batches with little padding."""
    batches: list[list[Result]] = []
    for item in sorted(lengths, key=lambda item: -lengths[item]):
        if not batches or (len(batches[-1]) + 1) * lengths[batches[-1][0]] > BATCH_TOKENS:
            batches.append([])
        batches[-1].append(item)
    return batches
