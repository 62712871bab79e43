"""BLEURT (Sellam et al. 2020).

The package that reads its PyTorch weights needs transformers 4, but BLEURT-20 is a RemBERT under other
names. The first BLEURT models are plain BERTs.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from sentencepiece import SentencePieceProcessor
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    RemBertConfig,
    RemBertForSequenceClassification,
)
from transformers.utils import cached_file

from pame.io.hub import load_model, loading
from pame.io.paths import Name
from pame.sentence_models.pretrained import LONGEST, by_length, for_inference

_RENAMED = {
    r"^bleurt\.encoder\.embedding_projection": "rembert.encoder.embedding_hidden_mapping_in",
    r"^bleurt\.": "rembert.",
}


class Bleurt:
    def __init__(self, name: Name) -> None:
        self.encode: Callable[[str], list[int]]
        with loading("BLEURT model", name, "Check --bleurt-model.") as source:
            fields = json.loads(Path(str(cached_file(source, "config.json"))).read_text())
            if fields.pop("model_type") == "bleurt":
                config = RemBertConfig(**fields, input_embedding_size=fields["embedding_size"])
                model = load_model(
                    RemBertForSequenceClassification, source, config=config, key_mapping=_RENAMED
                )
                pieces = SentencePieceProcessor(model_file=cached_file(source, "spm.model"))
                self.encode, self.first, self.last = pieces.encode, pieces["[CLS]"], pieces["[SEP]"]
            else:
                model = load_model(AutoModelForSequenceClassification, source)
                tokenizer: Any = AutoTokenizer.from_pretrained(source)
                options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
                self.encode = partial(tokenizer.encode, **options)
                self.first, self.last = tokenizer.cls_token_id, tokenizer.sep_token_id
            if model.config.num_labels != 1:
                raise ValueError("it gives labels, and not one score")
        self.model = for_inference(model)

    @torch.inference_mode()
    def scores(self, sources: Sequence[str], rewrites: Sequence[str]) -> list[float]:
        rows = [*map(self._row, sources, rewrites)]
        scores: dict[int, float] = {}
        for batch in by_length({number: len(row) for number, row in enumerate(rows)}):
            padded = pad_sequence([rows[number] for number in batch], batch_first=True).to(self.model.device)
            ids, segment, mask = padded.unbind(2)
            logits = self.model(input_ids=ids, token_type_ids=segment, attention_mask=mask).logits
            scores |= zip(batch, logits[:, 0].tolist(), strict=True)
        return [scores[number] for number in range(len(rows))]

    def _row(self, source: str, rewrite: str) -> torch.Tensor:
        """[tokens, 3]: id, segment and mask. The longer text is cut first, as BLEURT does."""
        first, second = self.encode(source), self.encode(rewrite)
        while len(first) + len(second) + 3 > min(LONGEST, self.model.config.max_position_embeddings):
            (first if len(first) > len(second) else second).pop()
        segments = [self.first, *first, self.last], [*second, self.last]
        return torch.tensor([(token, number, 1) for number, ids in enumerate(segments) for token in ids])
