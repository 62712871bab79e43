"""`pame score`: the figures that need only the replies' text, and so can be had for any system."""

import logging
import re
from collections.abc import Sequence

from pame.evaluation.metrics import bleu_metric, text_measures, values
from pame.io.replies import SystemReply

_SPLIT_OFF_PUNCTUATION = re.compile(r"\w [.,!?]( |$)")

log = logging.getLogger(__name__)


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
    empty, figures = sum(not reply.text for reply in replies), values(text_measures(replies))
    signature = str(bleu_metric(by_sentence=False).get_signature()) if "bleu" in figures else None
    counts = {"replies": len(replies), "empty": empty}
    return {**counts, **figures, "bleu": figures.get("bleu"), "bleu_signature": signature}
