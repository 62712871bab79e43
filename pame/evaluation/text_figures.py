"""The figures that need only the replies' text, and so can be had for any system."""

import logging
import re
from collections.abc import Sequence
from functools import cache

from sacrebleu.metrics import BLEU

from pame.io.replies import SystemReply

_SPLIT_OFF_PUNCTUATION = re.compile(r"\w [.,!?]( |$)")

log = logging.getLogger(__name__)


def grams(reply: str, n: int) -> list[tuple[str, ...]]:
    words = reply.lower().split()
    return [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]


def distinct(replies: Sequence[str], n: int) -> float:
    """As `metrics.Distinct`, without torch."""
    every = [gram for reply in replies for gram in grams(reply, n)]
    return 100 * len(set(every)) / max(1, len(every))


@cache  # each remembers the texts that it has tokenised
def bleu_metric(by_sentence: bool = False) -> BLEU:
    """Lower-cased, as many systems write no capitals. `caveats` takes the place of sacrebleu's warning."""
    return BLEU(lowercase=True, force=True, effective_order=by_sentence)


def caveats(replies: Sequence[SystemReply]) -> list[str]:
    found = []
    lacking = [reply for reply in replies if reply.reference is None]
    if 0 < len(lacking) < len(replies):
        found.append(
            f"There is no BLEU, as {len(lacking):,} of {len(replies):,} replies lack a reference. "
            f"The first is at {lacking[0].where}."
        )
    if sum(bool(_SPLIT_OFF_PUNCTUATION.search(reply.text)) for reply in replies) > len(replies) / 2:
        found.append(
            "Most replies have a space before their punctuation, which then counts as a word. That lowers "
            "Dist-n and raises the length. Detokenise them to compare with other systems."
        )
    return found


def score(replies: Sequence[SystemReply]) -> dict[str, float | str | None]:
    for caveat in caveats(replies):
        log.warning("Warning: %s", caveat)
    texts, verbatim = [reply.text for reply in replies], [reply.verbatim for reply in replies]
    figures: dict[str, float | str | None] = {
        "replies": len(texts),
        "empty": texts.count(""),
        "dist1": distinct(verbatim, 1),
        "dist2": distinct(verbatim, 2),
        "length": sum(len(text.split()) for text in texts) / len(texts),
        "bleu": None,
        "bleu_signature": None,
    }
    references = [reply.reference for reply in replies if reply.reference is not None]
    if len(references) == len(texts):
        metric = bleu_metric()
        figures["bleu"] = metric.corpus_score(texts, [references]).score
        figures["bleu_signature"] = str(metric.get_signature())
    return figures
