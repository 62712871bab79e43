"""One way of writing English for all systems, whatever their tokenizers did to it.

Capitals and contractions cannot be given back to a system that lost them, so every system loses them.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from pame.io.replies import SystemReply

REMEMBERED = 2**16  # texts; systems share their references, and repeat themselves
_REWRITES = [
    (re.compile(pattern), written)
    for pattern, written in (
        ("_comma_", ","),  # as EmpatheticDialogues' own files have it
        (r"(?<=\w) ?' ?(?=(s|t|m|d|re|ve|ll)\b)", "'"),
        (r" (?=n't\b)", ""),
        (r"\b(gon|wan|got) (na|ta)\b", r"\1\2"),
        (r"\b(can't|cannot)\b", "can not"),
        (r"\bwon't\b", "will not"),
        (r"\blet's\b", "let us"),
        (r"(?<!\bai)n't\b", " not"),
        (r"\b(he|she|it|that|there|here|what|who|where|how)'s\b", r"\1 is"),
        (r"'m\b", " am"),
        (r"'re\b", " are"),
        (r"'ve\b", " have"),
        (r"'ll\b", " will"),
        (r"'d\b", " would"),
        (r"[\"-]|``|(?<!\w)'|'(?!\w)", " "),  # tokenizers drop these, or hide which word they stood by
        (r"([.,!?;:])(?=[^\W\d])", r"\1 "),
        (r"(?<=[($]) +| +(?=[.,!?;:%)])", ""),
    )
]


@lru_cache(REMEMBERED)
def normalise(text: str) -> str:
    """In lower case, with contractions written out, punctuation closed up, and no quotes or hyphens."""
    text = text.lower()
    for pattern, written in _REWRITES:
        text = pattern.sub(written, text)
    return " ".join(text.split())


def normalised(replies: Sequence[SystemReply]) -> list[SystemReply]:
    return [
        replace(
            reply,
            text=(text := normalise(reply.text)),
            verbatim=text,
            reference=reply.reference and normalise(reply.reference),
        )
        for reply in replies
    ]


@lru_cache(REMEMBERED)
def wording(text: str | None) -> str | None:
    """What is left of a text under any tokenizer: its letters and digits, if it has some."""
    return text and (re.sub(r"\W", "", normalise(text)) or text.replace(" ", ""))
