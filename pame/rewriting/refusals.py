"""Telling a chat model's refusal from the rewrite of a sentence that itself says no. For English."""

import re
from typing import TYPE_CHECKING

from pame.io.text import clean_text
from pame.rewriting.courtesy import sentences

if TYPE_CHECKING:
    from pame.sentence_models.entailment import Entailment

_DECLINES = re.compile(
    r"\ban AI\b|\bI(?: can't| cannot| can not| won't| will not| don't have access"
    r"| (?:must|have to) \w* ?decline|(?:'m| am|'ll be| will be) (?:unable|not able|not going to)"
    r"|(?:'m not| am not| don't feel) comfortable)\b"
    r"(?! (?:even )?(?:imagine|believe|begin|help but|stop|wait)\b)",
    re.I,
)
_OF_THE_TASK = re.compile(r"\ban AI\b|\b(?:rewrit|rephras|reword)", re.I)


def declines(text: str) -> bool:
    """Whether it says no. That may be the model's own no, or its source's."""
    return bool(_DECLINES.search(clean_text(text)))


def carries_meaning(entailment: "Entailment", text: str, source: str) -> bool:
    """Whether the longest sentence of `source` follows from `text`, and that is not about the task."""
    if _OF_THE_TASK.search(text) and not _OF_THE_TASK.search(source):
        return False
    return entailment.entails([clean_text(text)], [max(sentences(clean_text(source)), key=len)])[0]
