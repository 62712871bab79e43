"""The rows that the commands print for many rewrites, and the verdict on them."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from pame.errors import UserError
from pame.rewriting.rewrite import Rewrite
from pame.rewriting.sources import Source

log = logging.getLogger(__name__)


def as_row(source: Source, rewrite: Rewrite) -> dict[str, str | None]:
    carried = {"id": source.id, "conversation": source.conversation}
    return {key: value for key, value in carried.items() if value} | asdict(rewrite)


def with_rewrite(reply: dict[str, str | None], rewrite: Rewrite) -> dict[str, str | None]:
    """A row of `pame generate`, whose `reply` is the draft unless that was rewritten."""
    about = {"draft": rewrite.source, "rewrite_status": rewrite.status, "rewrite_reason": rewrite.reason}
    return reply | {"reply": rewrite.rewrite or rewrite.source} | about


def check_answered(rewrites: Sequence[Rewrite]) -> None:
    """For after they are printed."""
    counts = Counter(rewrite.status for rewrite in rewrites)
    log.info(
        "%s.", ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in counts.most_common())
    )
    if failed := [rewrite for rewrite in rewrites if rewrite.status == "failed"]:
        raise UserError(
            f"{len(failed):,} of {len(rewrites):,} failed, and are marked so. The first: {failed[0].reason}\n"
            "Mend that, and repeat the command. Answers in the cache are not asked for again."
        )
