"""A backbone's tokenizer, with the tokens that PAME gives a meaning."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import tokenizers

from pame.encoding.template import ChatTemplate


@dataclass(frozen=True)
class Marks:
    bos: int  # opens a dialogue, in the paper's layout
    separator: int  # stands between its turns
    end: int  # closes a reply
    other_ends: Sequence[int] = ()  # that the base may write instead
    banned: Sequence[int] = ()  # from replies


class Tokenizer:
    def __init__(
        self, backend: tokenizers.Tokenizer, marks: Marks, template: ChatTemplate | None = None
    ) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # one that is typed in a turn stays text
        self.backend, self.marks, self.template = backend, marks, template
        self.bos, self.end = marks.bos, marks.end

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [text.ids for text in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def encode_marked_up(self, *parts: str) -> list[int]:
        """Markup and users' text by turns. They are read as one, as tokens may span them, unless the text
        spells a special token."""
        texts = parts[1::2]
        if self.encode(texts) == [*map(self._parse, texts)]:
            return self._parse("".join(parts))
        apart = (
            self.encode([part])[0] if place % 2 else self._parse(part) for place, part in enumerate(parts)
        )
        return [token for ids in apart for token in ids]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.backend.decode(list(ids)).split())

    def _parse(self, text: str) -> list[int]:
        return self._parser.encode(text, add_special_tokens=False).ids

    @cached_property
    def _parser(self) -> tokenizers.Tokenizer:
        """A copy that reads special tokens. Switching the one would not be safe between threads."""
        return tokenizers.Tokenizer.from_str(self.backend.to_str())
