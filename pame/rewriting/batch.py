"""The rows that the commands print for many rewrites, and the verdict on them."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from pame.errors import UserError
from pame.rewriting.rewrite import Rewrite
from pame.rewriting.sources import Source

log = logging.getLogger(__name__)


def as_row(source: Source, rewrite: Rewrite) -> dict[str, object]:
    carried = {"id": source.id, "conversation": source.conversation}
    return {key: value for key, value in carried.items() if value} | asdict(rewrite)


def with_rewrite(reply: dict[str, Any], rewrite: Rewrite | None) -> dict[str, Any]:
    """A row of `pame generate`, whose `reply` is the draft unless that was rewritten."""
    if rewrite is None:  # the message for a person at risk
        return reply | {"draft": reply["reply"], "rewrite_status": "kept", "rewrite_reason": "It is fixed."}
    about = {"draft": rewrite.source, "rewrite_status": rewrite.status, "rewrite_reason": rewrite.reason}
    return reply | {"reply": rewrite.rewrite or rewrite.source} | about


def check_answered(rewrites: Iterable[Rewrite]) -> None:
    """For after they are printed. It reads them once, and holds none."""
    counts, first_failure = Counter[str](), None
    for rewrite in rewrites:
        counts[rewrite.status] += 1
        if rewrite.status == "failed" and counts["failed"] == 1:
            first_failure = rewrite.reason
    if shown := [f"{count:,} {status.replace('_', ' ')}" for status, count in counts.most_common()]:
        log.info("%s.", ", ".join(shown))
    if failed := counts["failed"]:
        raise UserError(
            f"{failed:,} of {counts.total():,} failed, and are marked so. The first: {first_failure}\n"
            "Mend that, and repeat the command. Answers in the cache are not asked for again."
        )
