"""`data.features`: features that lie beside a corpus, and are found by each turn's id."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from pame.config import DataConfig
from pame.data_modules.corpus import Corpus
from pame.data_modules.user_corpus import FILE_NAMES
from pame.dialogue import SPLITS, Dialogue
from pame.errors import UserError
from pame.features.own import Finder, Found, named_by_turn, turn_ids
from pame.io.paths import with_home
from pame.io.vectors import names_in, read_vectors, stream_name


def attached(settings: DataConfig) -> dict[str, Path]:
    return {stream_name("data.features", name): with_home(path) for name, path in settings.features.items()}


def finder(stream: str, corpus: Corpus, split: str, settings: DataConfig) -> Finder:
    """A file that a turn names itself comes first."""
    if (path := attached(settings).get(stream)) is None:
        return partial(named_by_turn, stream)
    own = _of_split(path, split) if path.is_dir() else None
    source = own or path
    arrays = _arrays(stream, source)
    # Ids may start again in each split, as MELD's do.
    others = (d for other in SPLITS if other != split and not own for d in corpus.read(other))
    shared = {
        id for dialogue in others for index in range(len(dialogue.turns)) for id in turn_ids(dialogue, index)
    }

    def find(dialogue: Dialogue, index: int) -> Found | None:
        if found := named_by_turn(stream, dialogue, index):
            return found
        ids = list(_ids(dialogue, index, split))
        if (id := next((id for id in ids if id in arrays), None)) is None:
            return (
                f"{' or '.join(turn_ids(dialogue, index))}, where {source} has such as {next(iter(arrays))}",
                None,
            )
        if id in shared:
            raise UserError(
                f"{source}: {id} is a turn of several splits. Write {split}_{id}, or give "
                f"data.features.{stream} a folder with train.npz, valid.npz and test.npz."
            )
        where = f"{source}, {id}"
        file, name = (source / f"{id}.npy", None) if source.is_dir() else (source, id)
        return where, partial(read_vectors, where, file, name)

    return find


def _ids(dialogue: Dialogue, index: int, split: str) -> Iterator[str]:
    for id in turn_ids(dialogue, index):
        yield from (f"{name}{mark}{id}" for name in FILE_NAMES[split] for mark in "_/")
        yield id


def _of_split(folder: Path, split: str) -> Path | None:
    names = [name + suffix for name in FILE_NAMES[split] for suffix in (".npz", "")]
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise UserError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one of them.")
    return found[0] if found else None


def _arrays(stream: str, source: Path) -> Mapping[str, object]:
    arrays: Mapping[str, object] = {}
    if source.is_dir():
        arrays = dict.fromkeys(sorted(file.stem for file in source.glob("*.npy")))
    elif source.suffix.lower() == ".npz" and source.is_file():
        arrays = names_in(source)
    if not arrays:
        raise UserError(
            f"data.features.{stream}: there are no arrays in {source}. Give an .npz with one for each turn's "
            "id, a folder of ID.npy files, or a folder with either of those for each split."
        )
    return arrays
