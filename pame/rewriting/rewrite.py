"""What a caller gets back, and reading it from a chat model's answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pame.io.text import clean_text
from pame.llm.chat import END_OF_THOUGHTS, Answer
from pame.rewriting.bank import Example
from pame.rewriting.facts import numbers

Status = Literal["rewritten", "cut_off", "kept", "copied", "empty", "refused", "failed"]

TOPICAL_WORDS = 5  # a shorter example, such as a greeting, suits any source of its act
_PREAMBLE = re.compile(
    r"\A((sure|certainly|of course|okay)\b.{0,120}|"
    r".{0,160}\b(rewrit|reword|rephras|empathetic).{0,120}):\**\s*\n",
    re.I,
)
_LEAD_IN = re.compile(
    r"\A(((sure|certainly|of course|okay)\W+)?here(.s| is) [^:.!?\n]{0,60}"
    r"\b(rewrit|reword|rephras|empathetic)[^:.!?\n]{0,40}:\**\s|input:.*\n(?=\s*output:))\s*",
    re.I,
)
_LABEL = re.compile(r"\A(\**(input|output|rewrite|reworded|rewritten)( \w+)?\**:\**|[*-] )\s*", re.I)
_QUOTED = re.compile('["\u201c]([^"\u201c\u201d]*)(\\Z|["\u201d]\\s*\\Z|["\u201d][ \t]*\n\\s*\n)')
_REMARK = re.compile(r"\nInput:|\n\s*\n\W*(In )?(this|the) (version|rewrit|reword|revis|output)", re.I)


@dataclass(frozen=True)
class Rejected:
    draft: str
    faults: tuple[str, ...]


@dataclass(frozen=True)
class Rewrite:
    source: str
    rewrite: str | None  # None if it is copied, empty, refused or failed; the source if it is kept
    status: Status
    method: str
    act: str | None = None  # of the source, where the method used one
    reason: str | None = None  # for any status but `rewritten`
    rejected: tuple[Rejected, ...] = ()  # where the guard kept the source


def read_answer(
    answer: Answer, source: str, shown: Sequence[Example] = (), prompt: str = ""
) -> tuple[str | None, Status, str | None]:
    """The rewrite on one line, its status and the reason for that."""
    if answer.status == "failed":
        return None, "failed", answer.problem
    written = answer.text if END_OF_THOUGHTS in source else answer.without_thoughts
    text, is_whole = _without_talk(written if _LEAD_IN.match(source) else _LEAD_IN.sub("", written))
    text = text if _words(text) else ""
    if answer.status == "refused":
        return None, "refused", declined(text)
    if text and _repeats(text, source):
        return source, "kept", "The model only repeated the sentence."
    if _repeats_prompt(written, source, prompt):
        return None, "copied", "The model only repeated its instructions. Use a stronger --model."
    if any(_copies(text, source, example) for example in shown):
        return None, "copied", "The model copied an example. Use --method zero-shot, or a stronger --model."
    if answer.status == "cut_off" and not is_whole:
        return text or None, "cut_off" if text else "empty", "It reached the limit. Raise --max-tokens."
    return (text, "rewritten", None) if text else (None, "empty", "The model wrote nothing.")


def declined(text: str) -> str:
    return f"The model declined. {text[:200]}".strip()


def _without_talk(text: str) -> tuple[str, bool]:
    """Also whether the rewrite is seen to end: before a remark or a further input, or at a closing quote."""
    text, *more = _REMARK.split(_PREAMBLE.sub("", text.strip()), maxsplit=1)
    quoted = _QUOTED.match(text := _LABEL.sub("", text.strip()))
    return " ".join((quoted[1] if quoted else text).split()), bool(more or (quoted and quoted[2]))


def _repeats_prompt(text: str, source: str, prompt: str) -> bool:
    """By its opening instruction."""
    opening = _words(prompt.rpartition(clean_text(source) or "\n")[0].partition("\n")[0])
    return len(opening.split()) >= TOPICAL_WORDS and opening in _words(text)


def _repeats(text: str, source: str) -> bool:
    """Whatever its case, spacing and punctuation, other than a question mark and that of a number."""
    written, given = (re.sub(r"[^\w?]", "", clean_text(each).casefold()) for each in (text, source))
    return written == given and numbers(text) == numbers(source)


def _copies(text: str, source: str, example: Example) -> bool:
    written, given, plain, empathetic = map(_words, (text, source, example.plain, example.empathetic))
    return len(plain.split()) >= TOPICAL_WORDS and empathetic in written and plain not in given


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))
