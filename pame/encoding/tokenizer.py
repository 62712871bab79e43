"""GPT-2's tokenizer, with the two tokens that PAME gives a meaning."""

from collections.abc import Sequence

import tokenizers

from pame.errors import UserError


class Tokenizer:
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # a literal <|endoftext|> in a turn stays text
        self.backend = backend
        bos = backend.token_to_id("<|endoftext|>")
        # GPT-2 already knows that a line break parts two turns, and no turn contains one.
        line_break = self.encode(["\n"])[0]
        if bos is None or len(line_break) != 1:
            raise UserError(
                "model.base needs a GPT-2 tokenizer, with tokens for <|endoftext|> and a line break."
            )
        self.bos: int = bos
        self.end: int = line_break[0]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [text.ids for text in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.backend.decode(list(ids)).split())
