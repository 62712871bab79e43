"""`pame score`: the figures that need only the replies' text, and so can be had for any system."""

import logging
import re
from collections.abc import Sequence

from pame.evaluation.metrics import BLEU_ORDERS, bleu_metric, text_measures, values
from pame.io.replies import SystemReply

_SPLIT_OFF_PUNCTUATION = re.compile(r"\w [.,!?]( |$)")
_OTHER_LETTER = re.compile(r"[^\W\d_a-zA-Z]")

log = logging.getLogger(__name__)


def caveats(replies: Sequence[SystemReply]) -> list[str]:
    found = []
    lacking = [reply for reply in replies if reply.reference is None]
    if 0 < len(lacking) < len(replies):
        found.append(
            f"There is no BLEU or ROUGE-L, as {len(lacking):,} of {len(replies):,} replies lack a reference. "
            f"The first is at {lacking[0].where}."
        )
    if sum(bool(_SPLIT_OFF_PUNCTUATION.search(reply.text)) for reply in replies) > len(replies) / 2:
        found.append(
            "Most replies have a space before their punctuation, which then counts as a word. That lowers "
            "Dist-n and raises the length. Detokenise them, or add --normalise, to compare with others."
        )
    if sum(bool(_OTHER_LETTER.search(reply.reference or "")) for reply in replies) > len(replies) / 2:
        found.append("ROUGE-L reads only a to z and digits, and most references have other letters.")
    if (cut_off := sum(reply.cut_off for reply in replies)) > len(replies) / 10:
        found.append(f"{cut_off:,} of {len(replies):,} replies were cut off. Raise decode.max_steps.")
    return found


def score(replies: Sequence[SystemReply]) -> dict[str, float | str | None]:
    for caveat in caveats(replies):
        log.warning("Warning: %s", caveat)
    empty, figures = sum(not reply.text for reply in replies), values(text_measures(replies))
    signature = str(bleu_metric(by_sentence=False).get_signature()) if "bleu" in figures else None
    counts = {"replies": len(replies), "empty": empty}
    overlaps = {key: figures.get(key) for key in (*BLEU_ORDERS, "rouge_l")}
    return {**counts, **figures, **overlaps, "bleu_signature": signature}
