"""A backbone's tokenizer, with the two tokens that PAME gives a meaning."""

from collections.abc import Sequence

import tokenizers


class Tokenizer:
    def __init__(self, backend: tokenizers.Tokenizer, bos: int, end: int) -> None:
        """`bos` opens a dialogue, and `end` closes a turn."""
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # one that is typed in a turn stays text
        self.backend, self.bos, self.end = backend, bos, end

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [text.ids for text in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.backend.decode(list(ids)).split())
