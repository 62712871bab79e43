"""Several systems' files -> items: one context, and each system's reply to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pame.dialogue import SPLITS
from pame.errors import UserError
from pame.evaluation.survey.wording import letters
from pame.evaluation.systems import read_system
from pame.io.paths import with_home
from pame.io.replies import Context, SystemReply, some_ids


@dataclass(frozen=True)
class Item:
    id: str
    context: Context
    reference: str | None
    replies: dict[str, str]  # by system

    @property
    def dialogue(self) -> tuple[str, str]:
        """Its id up to the colon, which alone could also be the name of a split, and its opening."""
        return self.id.rpartition(":")[0] or self.id, self.context[0][1]


def name_systems(arguments: Sequence[str]) -> dict[str, Path]:
    """Each argument is PATH or NAME=PATH."""
    systems: dict[str, Path] = {}
    for argument in arguments:
        name, equals, rest = argument.partition("=")
        named = bool(name and equals) and not Path(argument).exists()
        path = with_home(rest if named else argument)
        if not path.exists():
            raise UserError(f"There is no {path}. Name an evaluated run, or a file of replies.")
        name = name if named else _default_name(path.absolute())
        if name in systems:
            raise UserError(f"{systems[name]} and {path} are both called {name}. Write one as NAME={path}.")
        systems[name] = path
    return systems


def read_items(systems: Mapping[str, Path]) -> list[Item]:
    """In the order of their ids, so that the order of a file's lines does not matter."""
    by_id = {name: {reply.id: reply for reply in read_system(path)} for name, path in systems.items()}
    first, *others = systems
    for other in others:
        lacks = [
            f"{systems[short]} lacks {some_ids(missing)}"
            for short, full in ((other, first), (first, other))
            if (missing := [id for id in by_id[full] if id not in by_id[short]])
        ]
        if lacks:
            raise UserError(
                f"Systems are matched by id, and {', while '.join(lacks)}. Give all files the same ids."
            )
    return [_item({name: replies[id] for name, replies in by_id.items()}) for id in sorted(by_id[first])]


def _default_name(path: Path) -> str:
    if path.name == "replies.jsonl":
        path = path.parent
    if path.is_file():
        return path.stem
    return path.parent.name if path.name in SPLITS else path.name


def _item(replies: Mapping[str, SystemReply]) -> Item:
    with_context = [reply for reply in replies.values() if reply.context]
    if not with_context:
        where = next(iter(replies.values())).where
        raise UserError(f"{where}: raters need the `context`. Add it to at least one system's file.")
    shown = with_context[0]
    for reply in with_context[1:]:
        if _spellings(reply).isdisjoint(_spellings(shown)):
            raise _mismatch("context", shown, reply)
    with_reference = [reply for reply in replies.values() if reply.reference]
    for reply in with_reference[1:]:
        if letters(reply.reference or "") != letters(with_reference[0].reference or ""):
            raise _mismatch("reference", with_reference[0], reply)
    reference = with_reference[0].reference if with_reference else None
    return Item(shown.id, shown.context, reference, {name: reply.text for name, reply in replies.items()})


def _spellings(reply: SystemReply) -> set[str]:
    """A context without and with its speakers, whose names a table writes into the text."""
    return {
        letters("".join(text for _, text in reply.context)),
        letters("".join(speaker + text for speaker, text in reply.context)),
    }


def _mismatch(field: str, first: SystemReply, other: SystemReply) -> UserError:
    return UserError(
        f"{other.where}: the {field} of {other.id!r} is not the one at {first.where}. Use replies to the "
        f"same dialogues or, if they are, leave `{field}` out of one file."
    )
