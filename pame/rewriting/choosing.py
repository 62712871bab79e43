"""A sentence's judged drafts -> the best that passed, or the sentence itself with the reasons."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pame.rewriting.rewrite import Rejected, Rewrite

ADDED = "added a fact or promise"
_UNUSABLE = {
    "cut_off": "got cut off",
    "kept": "left the sentence as it was",
    "copied": "copied the prompt",
    "empty": "came empty",
    "refused": "got refused",
    "failed": "failed",
}


@dataclass(frozen=True)
class Candidate:
    draft: Rewrite
    faults: tuple[str, ...]
    gain: float = 0.0  # in empathy

    @staticmethod
    def unusable(draft: Rewrite) -> "Candidate":
        return Candidate(draft, (_UNUSABLE[draft.status],))

    @property
    def passes(self) -> bool:
        return not self.faults


def choose(candidates: Sequence[Candidate]) -> Rewrite:
    if passed := [one for one in candidates if one.passes]:
        return max(passed, key=lambda one: one.gain).draft
    if failed := [one.draft for one in candidates if one.draft.status == "failed"]:
        return failed[0]  # a rerun may find one that passes
    faults = Counter(fault for one in candidates for fault in one.faults)
    why = ", ".join(f"{count} {fault}" for fault, count in faults.most_common())
    written = [Rejected(one.draft.rewrite, one.faults) for one in candidates if one.draft.rewrite]
    first = candidates[0].draft
    return replace(
        first,
        rewrite=first.source,
        status="kept",
        reason=f"No rewrite passed: of {len(candidates)}, {why}.",
        rejected=tuple(dict.fromkeys(written)),
    )
