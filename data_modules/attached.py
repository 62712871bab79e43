"""`data.features`: features that lie beside a corpus, and are found by each turn's id."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
    arrays = _arrays(stream, source, split)
    prefixes = [*(name + mark for name in FILE_NAMES[split] for mark in "_/"), ""]
    turns_with = _id_counts(corpus, [split])
    in_all_splits = turns_with if own else _id_counts(corpus, SPLITS)  # they may start again, as MELD's do

    def find(dialogue: Dialogue, index: int) -> Found | None:
        if found := named_by_turn(stream, dialogue, index):
            return found
        plain = list(turn_ids(dialogue, index))
        named = ((prefix, id) for id in plain for prefix in prefixes if prefix + id in arrays)
        prefix, id = next(named, ("", ""))
        if not id:
            return f"{' or '.join(plain)}, where {source} has such as {next(iter(arrays))}", None
        if turns_with[id] > 1:
            raise UserError(
                f"{source}: {turns_with[id]:,} turns of the {split} split have the id {id}. Give each its "
                f"own, or name the arrays by dialogue and position, like {plain[-1]}."
            )
        if in_all_splits[id] > 1 and not prefix:
            raise UserError(
                f"{source}: {id} is a turn of several splits. Write {split}_{id}, or give "
                f"data.features.{stream} a folder with train.npz, valid.npz and test.npz."
            )
        where = f"{source}, {(name := prefix + id)}"
        place = (source / f"{name}.npy", None) if source.is_dir() else (source, name)
        return where, partial(read_vectors, where, *place)

    return find


def _id_counts(corpus: Corpus, splits: Sequence[str]) -> Counter[str]:
    dialogues: set[Dialogue] = set()  # those that are handed to `evaluate` stand for every split
    for split in splits:
        with suppress(UserError):  # training needs no test split
            dialogues.update(corpus.read(split))
    return Counter(id for d in dialogues for index in range(len(d.turns)) for id in {*turn_ids(d, index)})


def _of_split(folder: Path, split: str) -> Path | None:
    names = [name + suffix for name in FILE_NAMES[split] for suffix in (".npz", "")]
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise UserError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one of them.")
    return found[0] if found else None


def _arrays(stream: str, source: Path, split: str) -> Mapping[str, object]:
    arrays: Mapping[str, object] = {}
    if source.is_dir():
        arrays = dict.fromkeys(sorted(file.stem for file in source.glob("*.npy")))
    elif source.suffix.lower() == ".npz" and source.is_file():
        arrays = names_in(source)
    if not arrays:
        raise UserError(
            f"data.features.{stream}: {source} has no arrays for the {split} split. Give an .npz with one "
            "for each turn's id, a folder of ID.npy files, or a folder with either of those for each split."
        )
    return arrays
