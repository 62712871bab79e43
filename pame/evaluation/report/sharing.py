"""Cutting the rows' replies down to the turns that all answered, under one set of ids and references."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pame.errors import UserError
from pame.evaluation.metrics import place_of
from pame.evaluation.report.evaluation import Evaluation
from pame.evaluation.report.matching import Matches, by_id, by_reference, contexts_agree
from pame.evaluation.report.rows import Row
from pame.io.replies import SystemReply, some_ids

HUMAN = "Human"


@dataclass(frozen=True)
class _Member:
    row: Row
    matches: Matches  # to the ids of its group's first member
    how: str = "id"


def share_replies(rows: Sequence[Row]) -> list[str]:
    """In place, and whatever their order. A row of other turns stays as it is. Returns notes."""
    waiting, notes = sorted((row for row in rows if row.replies), key=_rank), []
    while waiting:
        members, shared = _group(waiting)
        waiting = [row for row in waiting if all(row is not member.row for member in members)]
        notes += _share(members, shared) if len(members) > 1 else []
    for row in rows:
        if row.replies and all(place_of(reply.id)[1] is None for reply in row.replies):
            row.notes.append(
                "Its ids are not of the form dialogue:turn, so each reply is resampled alone, "
                "and its intervals may be too narrow."
            )
    return notes


def human_row(rows: Sequence[Row]) -> Row:
    """The references of the first row that has them, as replies. They have nothing to overlap with."""
    row = next((row for row in rows if row.replies and all(r.reference for r in row.replies)), None)
    if row is None:
        raise UserError("--human needs a run, or a file with a reference for every reply.")
    if any(row.name == HUMAN for row in rows):
        raise UserError(f"--human adds a row named {HUMAN}, and there is one. Rename that, as NAME=PATH.")
    replies = [
        SystemReply(r.where, r.id, r.reference or "", context=r.context, verbatim=r.reference or "")
        for r in row.replies
    ]
    return Row(HUMAN, [Evaluation(row.seeds[0].path, replies=replies, turns=row.seeds[0].turns)], human=True)


def _rank(row: Row) -> tuple[object, ...]:
    """First the row that knows most about the turns, as the others take its ids."""
    first = row.replies[0]
    lacks = not first.reference, place_of(first.id)[1] is None, not first.context, not row.runs
    is_lower_cased = all((reply.reference or "") == (reply.reference or "").lower() for reply in row.replies)
    return *lacks, is_lower_cased, -len(row.replies), row.name


def _group(rows: Sequence[Row]) -> tuple[list[_Member], set[str]]:
    """The first row, those that answer its turns, and the ids that all of these have."""
    first, *others = rows
    shared = {reply.id for reply in first.replies}
    members = [_Member(first, {id: id for id in shared})]
    for member in sorted((_matched(row, first) for row in others), key=lambda m: -len(m.matches)):
        common = shared.intersection(member.matches.values())
        # Any two corpora have a few references in common.
        if 2 * len(common) > min(len(shared), len(member.row.replies)):
            members, shared = [*members, member], common
    return members, shared


def _matched(row: Row, first: Row) -> _Member:
    with_ids = _Member(row, by_id(row.replies, first.replies))
    if row.runs and first.runs:
        return _Member(row, {}) if _other_dialogues(row.seeds[0], first.seeds[0]) else with_ids
    if row.runs or len(with_ids.matches) == min(len(row.replies), len(first.replies)):
        return with_ids
    with_references = _Member(row, by_reference(row.replies, first.replies), "reference")
    return max(with_ids, with_references, key=lambda member: len(member.matches))


def _other_dialogues(one: Evaluation, other: Evaluation) -> bool:
    """Their digests differ too where they were scored on two parts of one split."""
    if len({one.origin.dialogues, other.origin.dialogues} - {None}) <= 1:
        return False
    own, theirs = ({reply.id: reply.context for reply in side.replies} for side in (one, other))
    return own.keys() == theirs.keys() or any(own[id] != theirs[id] for id in own.keys() & theirs.keys())


def _share(members: Sequence[_Member], shared: set[str]) -> list[str]:
    first = members[0].row
    turns = {reply.id: reply for reply in first.replies if reply.id in shared}
    for member in members[1:]:
        for reply in member.row.replies:
            turn = turns.get(member.matches.get(reply.id, ""))
            if turn and not (turn.reference and turn.context):
                reference, context = turn.reference or reply.reference, turn.context or reply.context
                turns[turn.id] = replace(turn, reference=reference, context=context)
    most, ids = max(len(member.row.replies) for member in members), [reply.id for reply in first.replies]
    for member in members:
        member.row.notes += _account(member, first.name, ids) + _doubts(member, turns)
        member.row.seeds = [
            _on_turns(seed, member.matches, turns, first.seeds[0].turns) for seed in member.row.seeds
        ]
    if len(shared) == most:
        return []
    names = ", ".join(sorted(member.row.name for member in members))
    return [f"The replies of {names} are compared on the {len(shared):,} turns that all of them answer."]


def _account(member: _Member, first: str, ids: Sequence[str]) -> list[str]:
    """How it was matched, and what it costs the others."""
    found, said = set(member.matches.values()), []
    if member.row.name != first and not member.row.runs:
        said.append(f"It is matched to {first} by {member.how}, and takes any references from there.")
    if lacking := [id for id in ids if id not in found]:
        said.append(f"It has no match for {len(lacking):,} of the turns of {first}: {some_ids(lacking)}.")
    if member.how == "id" and (unlike := {reply.id for reply in member.row.replies}.intersection(lacking)):
        said.append(f"It has {len(unlike):,} of those ids, but with another reference.")
    return [" ".join(said)] if said else []


def _doubts(member: _Member, turns: Mapping[str, SystemReply]) -> list[str]:
    """Where no reference vouches for an id, its context may speak against it."""
    pairs = ((reply, turns.get(member.matches.get(reply.id, ""))) for reply in member.row.replies)
    ids = [own.id for own, turn in pairs if turn and not own.reference and not contexts_agree(own, turn)]
    if not ids:
        return []
    return [f"It may be misaligned: {len(ids):,} of its replies have another context, {some_ids(ids)}."]


def _on_turns(
    seed: Evaluation, matches: Matches, turns: Mapping[str, SystemReply], digest: str | None
) -> Evaluation:
    own = {matches[reply.id]: reply for reply in seed.replies if reply.id in matches}
    replies = [
        replace(own[id], id=id, reference=turn.reference, context=turn.context)
        for id, turn in turns.items()
        if id in own
    ]
    return (
        seed
        if (replies, digest) == (seed.replies, seed.turns)
        else replace(seed, replies=replies, turns=digest)
    )
