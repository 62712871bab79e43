"""What the corpora that come as tables share: finding a file, reading a label, ordering turns."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pame.dialogue import Dialogue, Turn
from pame.errors import UserError, suggest
from pame.files.dialogues import make_dialogue
from pame.files.table import Row


class PlacedTurn(NamedTuple):
    where: str
    dialogue: str
    position: int
    turn: Turn


def find_file(root: Path, subfolders: Sequence[str], name: str) -> Path:
    for folder in (root, *(root / subfolder for subfolder in subfolders)):
        if (folder / name).is_file():
            return folder / name
    problem = f"There is no {name} in {root}" if root.is_dir() else f"{root} is not a folder"
    raise UserError(f"{problem}. Point data.root (or --root) at the folder that holds {name}.")


def read_label(row: Row, column: str, labels: Sequence[str]) -> str:
    label = row.cells[column].lower()
    if label not in labels:
        raise UserError(f"{row.where}: unknown label {label[:40]!r} in {column}. {suggest(label, labels)}")
    return label


def gather(path: Path, turns: Iterable[PlacedTurn], first: int | None = None) -> list[Dialogue]:
    """Dialogues in order of first appearance. Given `first`, positions must count from it without a gap."""
    groups: dict[str, dict[int, PlacedTurn]] = {}
    for placed in turns:
        earlier = groups.setdefault(placed.dialogue, {}).setdefault(placed.position, placed)
        if earlier is not placed:
            raise UserError(
                f"{placed.where}: turn {placed.position} of {placed.dialogue} is also at {earlier.where}. "
                "Delete or renumber one."
            )
    if not groups:
        raise UserError(f"{path} has a header and no rows. Fetch the file again.")
    dialogues = []
    for id, group in groups.items():
        ordered = [group[position] for position in sorted(group)]
        for expected, placed in enumerate(ordered, start=first or 0):
            if first is not None and placed.position != expected:
                raise UserError(
                    f"{placed.where}: {id} has turn {placed.position} where turn {expected} is due. "
                    "Restore the missing row, or delete the dialogue."
                )
        dialogues.append(make_dialogue(ordered[0].where, id, [placed.turn for placed in ordered]))
    return dialogues
