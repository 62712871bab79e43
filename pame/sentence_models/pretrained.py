"""A Hugging Face model with its tokenizer, from a run, a folder or a Hub id, and reading texts with it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import transformers
from tqdm import tqdm

from pame.cpu import speed_up
from pame.errors import UserError, first_line
from pame.io.hub import is_hub_id
from pame.io.paths import Name, with_home

BATCH_TOKENS = 2048
LONGEST = 512  # tokens, where a tokenizer does not say

Result = TypeVar("Result")

log = logging.getLogger(__name__)


@contextmanager
def loading(what: str, name: Name, cure: str) -> Iterator[str]:
    """Yields what `from_pretrained` takes."""
    transformers.logging.set_verbosity_error()
    path = with_home(name)
    folder = next((own for own in (path / "model", path) if (own / "config.json").is_file()), None)
    if folder is None and not is_hub_id(name, bare=True):
        raise UserError(f"There is no {what} in {name}. {cure}")
    try:
        yield str(folder or name)
    except UserError:
        raise
    except Exception as error:  # each format of weights has errors of its own
        raise UserError(f"Cannot load the {what} '{name}': {first_line(error)}\n{cure}") from None


class Pretrained:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        speed_up(model)
        self.model, self.tokenizer = (
            model.to("cuda" if torch.cuda.is_available() else "cpu").eval(),
            tokenizer,
        )
        self.longest = tokenizer.model_max_length if tokenizer.model_max_length < 10**6 else LONGEST

    @staticmethod
    def load(kind: Any, what: str, name: Name, cure: str) -> "Pretrained":
        with loading(what, name, cure) as source:
            return Pretrained(whole_model(kind, source), transformers.AutoTokenizer.from_pretrained(source))

    @torch.inference_mode()
    def read(
        self, texts: Sequence[str], each: Callable[[Any], Sequence[Result]], **options: Any
    ) -> list[Result]:
        """`each` turns a padded batch into a result for each text. Equal texts get the very same one."""
        distinct = list(dict.fromkeys(texts))
        if not distinct:
            return []
        options |= {"split_special_tokens": True}
        lengths = dict(zip(distinct, map(len, self.tokenizer(distinct, **options)["input_ids"]), strict=True))
        if cut := sum(length > self.longest for length in lengths.values()):
            log.warning(
                "Warning: %s reads only the first %d tokens of %d texts.", self.name, self.longest, cut
            )
        options |= {"padding": True, "truncation": True, "max_length": self.longest, "return_tensors": "pt"}
        results: dict[str, Result] = {}
        for batch in tqdm(by_length(lengths), self.name, leave=False, disable=None, delay=2):
            results |= zip(batch, each(self.tokenizer(batch, **options).to(self.model.device)), strict=True)
        return [results[text] for text in texts]

    @property
    def name(self) -> str:
        return str(self.model.name_or_path)


def whole_model(kind: Any, source: str, **options: Any) -> Any:
    """The library would fill missing weights at random, and the results would look plausible."""
    model, found = kind.from_pretrained(source, dtype=torch.float32, output_loading_info=True, **options)
    if missing := sorted(key for key in found["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
    return model


def by_length(lengths: dict[Result, int]) -> list[list[Result]]:
    """Batches with little padding."""
    batches: list[list[Result]] = []
    for item in sorted(lengths, key=lambda item: -lengths[item]):
        if not batches or (len(batches[-1]) + 1) * lengths[batches[-1][0]] > BATCH_TOKENS:
            batches.append([])
        batches[-1].append(item)
    return batches
