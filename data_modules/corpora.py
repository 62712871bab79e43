"""A corpus by its name or its folder."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from pame.data_modules.corpus import Corpus
from pame.data_modules.empathetic_dialogues import EmpatheticDialogues
from pame.data_modules.folder import FolderCorpus
from pame.data_modules.meld import Meld
from pame.errors import UserError, suggest

PUBLIC: dict[str, Callable[[Path | None], Corpus]] = {
    Meld.name: Meld,
    EmpatheticDialogues.name: EmpatheticDialogues,
}
BUNDLED = ("sample", "sample_pretrain")


def is_named(name: str) -> bool:
    """Whether `name` is a known corpus, and so not a path."""
    return name.lower() in (*PUBLIC, *BUNDLED)


def open_corpus(name: str, root: Path | None = None) -> Corpus:
    """Nothing is read or downloaded until it is asked for. A known name wins over a folder so named."""
    key = name.lower()
    if key in PUBLIC:
        return PUBLIC[key](root and root.expanduser())
    if key == "iemocap":
        raise UserError("This version has no reader for IEMOCAP. Use meld, or a folder of JSON Lines files.")
    folder = (
        Path(str(files("pame.data_modules") / "samples" / key)) if key in BUNDLED else Path(name).expanduser()
    )
    if folder.is_file():
        raise UserError(
            f"{name} is a file. Give the folder that holds train.jsonl, valid.jsonl and test.jsonl."
        )
    if not (name and folder.is_dir()):
        raise UserError(
            f"{name!r} is neither a known corpus nor a folder. {suggest(key, [*PUBLIC, *BUNDLED])}"
        )
    if root is not None:
        raise UserError(f"data.root (or --root) is only for {' and '.join(PUBLIC)}. Leave it out for {name}.")
    return FolderCorpus(folder)
