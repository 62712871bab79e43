"""What a caller gets back, and reading it from a chat model's answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pame.llm.chat import Answer
from pame.rewriting.bank import Example

Status = Literal["rewritten", "cut_off", "kept", "copied", "empty", "refused", "failed"]

TOPICAL_WORDS = 5  # a shorter example, such as a greeting, suits any source of its act
_PREAMBLE = re.compile(
    r"\A((sure|certainly|of course|okay)\b.{0,120}|"
    r".{0,160}\b(rewrit|reword|rephras|empathetic).{0,120}):\**\s*\n",
    re.I,
)
_LABEL = re.compile(r"\A(\**(output|rewrite|reworded|rewritten)( \w+)?\**:\**|[*-] )\s*", re.I)
_QUOTED = re.compile('["\u201c]([^"\u201c\u201d]*)(\\Z|["\u201d]\\s*\\Z|["\u201d][ \t]*\n\\s*\n)')
_REMARK = re.compile(r"\nInput:|\n\s*\n\W*(In )?(this|the) (version|rewrit|reword|revis|output)", re.I)
_REFUSAL = re.compile(
    r"\A(I('m| am)( \w+)? sorry|I apologi[sz]e|Sorry)?[,. ]*(but )?"
    r"(As an AI|I( can't| cannot| can not| won't|( am|'m) (unable|not able) to) "
    r"(assist|comply|fulfil+|rewrite|provide|create|generate|help with))\b",
    re.I,
)
_LONG_WORD = re.compile(r"[^\W\d_]{5,}")


@dataclass(frozen=True)
class Rewrite:
    source: str
    rewrite: str | None  # None if it is copied, empty, refused or failed; the source if it is kept
    status: Status
    method: str
    act: str | None = None  # of the source, where the method used one
    reason: str | None = None  # for any status but `rewritten`


def read_answer(
    answer: Answer, source: str, shown: Sequence[Example] = ()
) -> tuple[str | None, Status, str | None]:
    """The rewrite on one line, its status and the reason for that."""
    if answer.status == "failed":
        return None, "failed", answer.problem
    text, is_whole = _without_talk(answer.without_thoughts)
    if answer.status == "refused" or _declines(text, source):
        return None, "refused", f"The model declined. {text[:200]}".strip()
    if any(_copies(text, source, example) for example in shown):
        return None, "copied", "The model copied an example. Use --method zero-shot, or a stronger --model."
    if answer.status == "cut_off" and not is_whole:
        return text or None, "cut_off" if text else "empty", "It reached the limit. Raise --max-tokens."
    return (text, "rewritten", None) if text else (None, "empty", "The model wrote nothing.")


def _without_talk(text: str) -> tuple[str, bool]:
    """Also whether the rewrite is seen to end: before a remark or a further input, or at a closing quote."""
    text, *more = _REMARK.split(_PREAMBLE.sub("", text.strip()), maxsplit=1)
    quoted = _QUOTED.match(text := _LABEL.sub("", text.strip()))
    return " ".join((quoted[1] if quoted else text).split()), bool(more or (quoted and quoted[2]))


def _declines(text: str, source: str) -> bool:
    """A source may decline too, so a refusal is one that takes up none of its words."""
    written, given = ({word.lower() for word in _LONG_WORD.findall(each)} for each in (text, source))
    return bool(_REFUSAL.match(text.replace("\u2019", "'"))) and not written & given - {"sorry", "cannot"}


def _copies(text: str, source: str, example: Example) -> bool:
    written, given, plain, empathetic = (
        " ".join(re.findall(r"\w+", each.lower()))
        for each in (text, source, example.plain, example.empathetic)
    )
    return len(plain.split()) >= TOPICAL_WORDS and empathetic in written and plain not in given
