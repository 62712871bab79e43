"""Which replies are judged: those of one system, or of two matched by id."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pame.errors import UserError
from pame.evaluation.systems import read_system
from pame.io.replies import Context, SystemReply, some_ids


@dataclass(frozen=True)
class Item:
    id: str
    context: Context
    replies: tuple[str, ...]  # one for each system


def read_items(paths: Sequence[Path]) -> list[Item]:
    systems = [{reply.id: reply for reply in read_system(path)} for path in paths]
    if len(systems) == 2:
        _check_ids(paths, *systems)
        _check_contexts(*systems)
    return [_item([system[id] for system in systems]) for id in systems[0]]


def sample_items(items: Sequence[Item], size: int) -> list[Item]:
    """Chosen by id alone, so systems get the same sample, and a larger one contains a smaller."""
    shuffled = sorted((item.id for item in items), key=lambda id: hashlib.sha256(id.encode()).digest())
    chosen = set(shuffled[:size])
    return [item for item in items if item.id in chosen]


def _item(replies: list[SystemReply]) -> Item:
    if not (context := replies[0].context or replies[-1].context):
        raise UserError(
            f"{replies[0].where}: there is no `context`, and the judge must see what a reply answers. "
            'Use JSON Lines or CSV, as in {"context": ["I got the job!"], "reply": "Well done!"}'
        )
    return Item(replies[0].id, context, tuple(reply.text for reply in replies))


def _check_ids(paths: Sequence[Path], first: dict[str, SystemReply], second: dict[str, SystemReply]) -> None:
    unmatched = ([id for id in first if id not in second], [id for id in second if id not in first])
    if any(unmatched):
        sides = (
            f"Only {path} has {some_ids(ids)}." for path, ids in zip(paths, unmatched, strict=True) if ids
        )
        raise UserError(f"The ids differ. {' '.join(sides)} Give both systems' replies to the same turns.")


def _check_contexts(first: dict[str, SystemReply], second: dict[str, SystemReply]) -> None:
    if ids := [id for id in first if _differ(first[id].context, second[id].context)]:
        raise UserError(
            f"The contexts differ for {some_ids(ids)}: see {first[ids[0]].where} and {second[ids[0]].where}. "
            "Give an id the same context in both, or leave `context` out of one."
        )


def _differ(first: Context, second: Context) -> bool:
    if not (first and second):
        return False
    return len(first) != len(second) or not all(map(_same_turn, first, second))


def _same_turn(first: tuple[str, str], second: tuple[str, str]) -> bool:
    """A turn with no speaker may leave the name out, or open its text with it."""
    (absent, bare), (speaker, text) = sorted((first, second))
    return first == second or (not absent and bare in (text, f"{speaker}: {text}"))
