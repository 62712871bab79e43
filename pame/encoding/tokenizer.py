"""A backbone's tokenizer, with the tokens that PAME gives a meaning."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import tokenizers

from pame.encoding.template import ChatTemplate
from pame.io.text import one_line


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

    def encode_marked_up(self, *parts: str, follows: bool = False) -> list[int]:
        """Markup and users' text by turns. They are read as one, as tokens may span them, unless the text
        spells a special token. What `follows` other tokens is not read as the start of a text."""
        if not self.spells_special(parts[1::2]):
            return self._read(self._parse, "".join(parts), follows)
        ids: list[int] = []
        for place, part in enumerate(parts):
            ids += self._read(self._spell if place % 2 else self._parse, part, follows or bool(ids))
        return ids

    def spells_special(self, texts: Sequence[str]) -> bool:
        return self.encode(texts) != [*map(self._parse, texts)]

    def decode(self, ids: Sequence[int]) -> str:
        return self.as_turn(self.backend.decode(list(ids)))

    def as_turn(self, text: str) -> str:
        """In the paper's layout a line break ends a turn, so there it is put on one line."""
        return text.strip() if self.template else one_line(text)

    def encode_turns(self, texts: Iterable[str]) -> list[list[int]]:
        return self.encode([*map(self.as_turn, texts)])

    def _read(self, encode: Callable[[str], list[int]], text: str, follows: bool) -> list[int]:
        """SentencePiece opens a text with a space. A digit, which joins nothing, takes that space away."""
        if follows and self._opens_with_space:
            digit, ids = encode("0"), encode(f"0{text}")
            if ids[: len(digit)] == digit:
                return ids[len(digit) :]
        return encode(text)

    def _spell(self, text: str) -> list[int]:
        return self.encode([text])[0]

    def _parse(self, text: str) -> list[int]:
        return self._parser.encode(text, add_special_tokens=False).ids

    @cached_property
    def _opens_with_space(self) -> bool:
        return self.backend.encode("0", add_special_tokens=False).tokens != ["0"]

    @cached_property
    def _parser(self) -> tokenizers.Tokenizer:
        """A copy that reads special tokens. Switching the one would not be safe between threads."""
        return tokenizers.Tokenizer.from_str(self.backend.to_str())
