"""What a command is given as a system, an evaluated run or a file -> its replies."""

from collections.abc import Mapping
from pathlib import Path

from pame.dialogue import SPLITS
from pame.errors import UserError
from pame.evaluation.origin import METRICS, Origin
from pame.io.hub import refuse_run_without_model
from pame.io.replies import SystemReply, read_replies

REPLIES = "replies.jsonl"


def read_system(path: Path, names: Mapping[str, str] | None = None) -> list[SystemReply]:
    """A run stands for the test replies of its present weights. A file is taken as it is."""
    if not path.exists():
        raise UserError(f"There is no {path}. Name a file of replies, or an evaluated run.")
    return read_replies(_current(_results(path)) if path.is_dir() else path, names)


def _results(path: Path) -> Path:
    """`path` is a run, or a folder of its results."""
    if found := next((folder for folder in (path / "test", path) if (folder / REPLIES).is_file()), None):
        return found
    if seeds := sorted(path.glob("seed-*")):
        raise UserError(f"{path} holds a run for each seed. Name one, such as {seeds[0]}.")
    if (path / "test" / METRICS).exists():
        raise UserError(
            f"{path} has figures but no replies, as a model of labels alone or a baseline writes none. "
            "For a chat model's, give `pame baseline` --replies."
        )
    refuse_run_without_model(path)
    raise UserError(f"No test/{REPLIES} in {path}. Run `pame evaluate` on it first.")


def _current(results: Path) -> Path:
    file, folder = results / REPLIES, results.resolve()
    split = next((place for place in (folder, folder.parent) if place.name in SPLITS), None)
    if split and (results / METRICS).exists() and Origin.of(results / METRICS).is_stale(split.parent):
        raise UserError(
            f"{file} is of other weights than its run has now. Evaluate the run again or, for these earlier "
            "replies, name the file."
        )
    return file
