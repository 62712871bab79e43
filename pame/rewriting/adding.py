"""The `add` method: the source stays word for word, and the model writes a sentence to follow it."""

import re
from dataclasses import replace

from pame.io.text import clean_text
from pame.llm.chat import Answer, Request
from pame.rewriting.facts import numbers
from pame.rewriting.rewrite import Status, read_answer

TOKENS = 40  # for one sentence
_FIRST_SENTENCE = re.compile(
    r".*?(?<!\b(?:Dr|Mr|Ms|St|Oh|Ah))(?<!\bMrs)(?<!\bProf)[.!?]+(?= |\Z)(?!(?<=\b[ap]\.m\.) [^A-Z])"
)
_UNCLOSED = re.compile(r"\w[%\"')\]\u2019\u201d]*\Z")


def read_addition(answer: Answer, source: str, request: Request) -> tuple[str | None, Status, str | None]:
    """As `read_answer`, with the source before what the model wrote."""
    said = clean_text(source)
    # What follows the first sentence is dropped, so only that one has to be whole.
    whole = replace(answer, status="complete") if answer.status == "cut_off" else answer
    written, status, reason = read_answer(whole, source, prompt=request.prompt)
    if written is None or status != "rewritten":
        return written, status, reason
    added = re.sub(rf"\A{re.escape(said.rstrip('.!?'))}[.!?]+ ", "", written, flags=re.I)
    if first := _FIRST_SENTENCE.match(added):
        added = first[0]
    elif answer.status == "cut_off":
        return source, "kept", "The model did not finish its sentence. Raise --max-tokens."
    if any(added == shown and request.prompt != asked for asked, shown in request.history):
        return source, "kept", "The model copied an example."
    if not set(numbers(added)) <= set(numbers(said)):
        return source, "kept", "The model made up a number."
    return f"{_closed(said)} {added}", "rewritten", None


def addition(source: str, rewrite: str) -> str | None:
    """What follows the source, if the rewrite opens with it as a whole sentence."""
    opening = f"{_closed(source)} "
    return rewrite.removeprefix(opening) if rewrite.startswith(opening) else None


def _closed(sentence: str) -> str:
    return f"{sentence}." if _UNCLOSED.search(sentence) else sentence
