"""What the guard asks of a sentence: how near it is to another, and whom or what it names."""

import re
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel, AutoModelForTokenClassification

from pame.io.paths import Name
from pame.sentence_models.pretrained import Pretrained

_WORD = re.compile(r"[^\W\d_]+")
_INNER_CAPITAL = re.compile(r"(?<=[\w,;] )[A-Z][^\W\d_]*")  # not at the start of a sentence
CURE = "The guard downloads it on first use. Check the connection, or --meaning-model and --name-model."
_NO_NAMES = {"i", "ok", "okay"}


class Similarity:
    def __init__(self, name: Name) -> None:
        self.pretrained = Pretrained.load(AutoModel, "sentence encoder", name, CURE)

    def cosines(self, firsts: Sequence[str], seconds: Sequence[str]) -> list[float]:
        vectors = self.pretrained.read([*firsts, *seconds], self._vectors)
        return [float(a @ b) for a, b in zip(vectors, vectors[len(firsts) :], strict=False)]

    def _vectors(self, batch: Any) -> Sequence[Tensor]:
        states = self.pretrained.model(**batch).last_hidden_state
        return normalize((states * batch["attention_mask"][..., None]).sum(1)).unbind()


class NameFinder:
    def __init__(self, name: Name) -> None:
        self.pretrained = Pretrained.load(AutoModelForTokenClassification, "name finder", name, CURE)

    def names(self, texts: Sequence[str]) -> list[set[str]]:
        """The words that the model tags, and those with a capital inside a sentence, such as a drug's."""
        found = []
        tagged_starts = self.pretrained.read(texts, self._starts, return_offsets_mapping=True)
        for text, starts in zip(texts, tagged_starts, strict=True):
            tagged = (word[0] for word in _WORD.finditer(text) if word.start() in starts and len(word[0]) > 1)
            words = (*tagged, *_INNER_CAPITAL.findall(text))
            found.append({word for word in words if word.lower() not in _NO_NAMES})
        return found

    def _starts(self, batch: Any) -> list[set[int]]:
        model, offsets = self.pretrained.model, batch.pop("offset_mapping").tolist()
        named = {tag for tag, label in model.config.id2label.items() if label != "O"}
        return [
            {start for (start, end), tag in zip(spans, tags, strict=True) if end and tag in named}
            for spans, tags in zip(offsets, model(**batch).logits.argmax(2).tolist(), strict=True)
        ]


def words_of(text: str) -> set[str]:
    return {word.casefold() for word in _WORD.findall(text)}
