"""Which of one system's replies answer the same turns as another's."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence

from pame.evaluation.normalising import wording
from pame.io.replies import Context, SystemReply

Matches = dict[str, str]  # a reply's own id -> the other system's
OPENING = 20  # letters, by which a turn is known


def by_id(own: Sequence[SystemReply], other: Sequence[SystemReply]) -> Matches:
    """Unless the references show two different turns, as they do where ids are each file's row numbers."""
    if not (own[0].has_id and other[0].has_id) and {r.id for r in own} != {r.id for r in other}:
        return {}  # after a missing line, every place would be another turn's
    theirs = {reply.id: wording(reply.reference) for reply in other}
    return {
        reply.id: reply.id
        for reply in own
        if reply.id in theirs and len({wording(reply.reference), theirs[reply.id]} - {None}) <= 1
    }


def contexts_agree(one: SystemReply, other: SystemReply) -> bool:
    """Loosely, as a file may cut its turns short, or hold a whole prompt."""

    def holds(whole: Context, part: Context) -> bool:
        opening = (wording(part[-1][1]) or "")[:OPENING]
        return opening in (wording(" ".join(text for _, text in whole)) or "")

    first, second = one.context, other.context
    return not (first and second) or holds(first, second) or holds(second, first)


def by_reference(own: Sequence[SystemReply], other: Sequence[SystemReply]) -> Matches:
    """Many turns have the reference "Thanks!". Each is told by what it answers, or by the row beside it."""
    matches: Matches = {}
    for clue in (_nothing, _answered, _previous, _next):
        theirs, taken = _unique(other, clue), set(matches.values())
        for mark, id in _unique(own, clue).items():
            if mark in theirs and id not in matches and theirs[mark] not in taken:
                matches[id] = theirs[mark]
    return matches


def _unique(
    replies: Sequence[SystemReply], clue: Callable[[Sequence[SystemReply], int], str | None]
) -> Mapping[Hashable, str]:
    """The ids of those that their reference and the clue tell from all others."""
    marks = {reply.id: (wording(reply.reference), clue(replies, at)) for at, reply in enumerate(replies)}
    counts = Counter(marks.values())
    return {mark: id for id, mark in marks.items() if counts[mark] == 1 and None not in mark}


def _nothing(_replies: Sequence[SystemReply], _place: int) -> str:
    return ""


def _answered(replies: Sequence[SystemReply], place: int) -> str | None:
    return wording(context[-1][1]) if (context := replies[place].context) else None


def _previous(replies: Sequence[SystemReply], place: int) -> str | None:
    return wording(replies[place - 1].reference) if place else None


def _next(replies: Sequence[SystemReply], place: int) -> str | None:
    return wording(replies[place + 1].reference) if place + 1 < len(replies) else None
