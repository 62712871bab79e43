"""What the corpora that come as tables share: finding a file, reading a label, ordering turns."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pame.dialogue import Dialogue
from pame.errors import UserError, suggest
from pame.io.grouping import PlacedTurn, group_turns, place_dialogue
from pame.io.table import Row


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
    if not (groups := group_turns(turns)):
        raise UserError(f"{path} has a header and no rows. Fetch the file again.")
    for group in groups:
        for expected, placed in enumerate(group, start=first or 0):
            if first is not None and placed.position != expected:
                raise UserError(
                    f"{placed.where}: {placed.dialogue} has turn {placed.position} where turn {expected} "
                    "is due. Restore the missing row, or delete the dialogue."
                )
    return [place_dialogue(group).dialogue for group in groups]
