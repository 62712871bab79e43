"""A judge's answer -> its verdict, or the reason why it has none. Nothing is guessed."""

import re
from dataclasses import dataclass

from pame.llm.chat import Answer

_LABEL = r"(?:(?:answer|score|rating|verdict|empathy|coherence|fluency) ?: ?)?"
RATING = re.compile(_LABEL + r"([1-5])(?: ?/ ?5| out of 5)?")
CHOICE = re.compile(_LABEL + r"(?:reply )?(a|b|tie)")
_DECORATION = re.compile(r"""[*_`"']""")


@dataclass(frozen=True)
class Reading:
    verdict: str | None
    missing: str | None  # unreadable, cut_off, empty, refused or failed
    answer: str  # as the judge wrote it, or why the request failed


def read_verdict(answer: Answer, form: re.Pattern[str]) -> Reading:
    """The first line must be a verdict and no more, and no later line may be a different one."""
    if answer.status not in ("complete", "cut_off"):
        return Reading(None, answer.status, answer.text or answer.problem)
    lines = answer.without_thoughts.split("\n")
    if answer.status == "cut_off":
        lines.pop()  # "4" may have been on its way to "4.5"
    matches = [form.fullmatch(_DECORATION.sub("", line).strip().removesuffix(".").lower()) for line in lines]
    if matches and matches[0] and len({match[1] for match in matches if match}) == 1:
        return Reading(matches[0][1], None, answer.text)
    return Reading(None, "cut_off" if answer.status == "cut_off" else "unreadable", answer.text)
