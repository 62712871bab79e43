"""A user's own corpus: a folder with a file for each split, or one file that is split by dialogue."""

import logging
import random
import re
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from pame.config import ColumnsConfig, DataConfig
from pame.data_modules.corpus import Corpus, known_split
from pame.dialogue import SPLITS, Dialogue
from pame.errors import UserError, suggest
from pame.io.dialogue_table import SUFFIXES, TABLES, read_placed_dialogues
from pame.io.dialogues import PlacedDialogue

FILE_NAMES = {"train": ("train",), "valid": ("valid", "validation", "val", "dev"), "test": ("test",)}
WHOLE = "all"
_SPLIT_WORDS = {
    split: re.compile(rf"\b({'|'.join(names)})(ing|set|data)?\b") for split, names in FILE_NAMES.items()
}
_SHARD = re.compile(r"-\d+-of-(\d+)(-\w+)?")  # as the Hub names them

log = logging.getLogger(__name__)


class OwnCorpus(Corpus):
    """Its labels and its layout are those of the dialogues that it has at hand."""

    media_hint = "A turn names its own under `media`."

    @property
    @abstractmethod
    def _placed(self) -> list[PlacedDialogue]: ...

    @cached_property
    def labels(self) -> tuple[str, ...]:
        turns = (turn for placed in self._placed for turn in placed.dialogue.turns)
        return tuple(sorted({turn.emotion for turn in turns if turn.emotion}))

    @property
    def one_party_replies(self) -> bool:
        return all(self.replier(placed.dialogue) for placed in self._placed)

    @cached_property
    def names_are_people(self) -> bool:  # type: ignore[override]
        return not self.one_party_replies

    def _checked(self, placed: list[PlacedDialogue]) -> list[PlacedDialogue]:
        self.require_replier([dialogue for dialogue, _ in placed])
        return placed


class SplitCorpus(OwnCorpus):
    """Its splits are given apart."""

    def __init__(
        self, name: str, read_split: Callable[[str], list[PlacedDialogue]], folder: Path | None = None
    ) -> None:
        self.name, self.read_split, self.folder = name, read_split, folder

    def read(self, split: str) -> list[Dialogue]:
        dialogues = self._placed if split == "train" else self.read_split(known_split(split))
        for dialogue, places in dialogues:
            for turn, where in zip(dialogue.turns, places, strict=True):
                if turn.emotion is not None and turn.emotion not in self.labels:
                    train = _files(self.folder, "train")[0].name if self.folder else "the train split"
                    cure = suggest(turn.emotion, self.labels) if self.labels else "Label turns there too."
                    raise UserError(f"{where}: the label {turn.emotion!r} is not in {train}. {cure}")
        if split != "train":
            self._warn_if_in_train(split, dialogues)
        return [placed.dialogue for placed in dialogues]

    def _warn_if_in_train(self, split: str, dialogues: list[PlacedDialogue]) -> None:
        train = {placed.dialogue.wording for placed in self._placed}
        if twice := sum(placed.dialogue.wording in train for placed in dialogues):
            log.warning("Warning: %d of %d %s dialogues are also in train.", twice, len(dialogues), split)

    @cached_property
    def _placed(self) -> list[PlacedDialogue]:
        return self._checked(self.read_split("train"))


class WholeCorpus(OwnCorpus):
    """It is split by dialogue, with a seed."""

    split_is_drawn = True

    def __init__(
        self, name: str, read_whole: Callable[[], list[PlacedDialogue]], settings: DataConfig
    ) -> None:
        self.name, self.read_whole, self.settings = name, read_whole, settings

    @property
    def dialogues(self) -> list[Dialogue]:
        return [placed.dialogue for placed in self._placed]

    def read(self, split: str) -> list[Dialogue]:
        return [dialogue for dialogue in self.dialogues if self._split_of[dialogue.id] == known_split(split)]

    def shelf(self, split: str) -> str:
        return WHOLE  # so that another seed, or `generate`, finds the same features

    def shelves(self) -> dict[str, list[Dialogue]]:
        return {WHOLE: self.dialogues}

    @cached_property
    def _placed(self) -> list[PlacedDialogue]:
        return self._checked(self.read_whole())

    @cached_property
    def _split_of(self) -> dict[str, str]:
        ids = sorted(dialogue.id for dialogue in self.dialogues)  # so the order of the rows does not matter
        random.Random(self.settings.split_seed).shuffle(ids)
        valid, test = (
            max(1, round(share * len(ids))) for share in (self.settings.valid_share, self.settings.test_share)
        )
        if valid + test >= len(ids):
            raise UserError(
                f"{self.name}: {len(ids)} dialogues leave none to train on, after {valid} for validation and "
                f"{test} for testing. Add dialogues, or lower data.valid_share and data.test_share."
            )
        sizes = zip(SPLITS, (len(ids) - valid - test, valid, test), strict=True)
        return dict(zip(ids, (split for split, size in sizes for _ in range(size)), strict=True))


def corpus_at(path: Path, settings: DataConfig, name: str | None = None) -> Corpus:
    """A folder with a lone file, which names no split, stands for that file."""
    name, columns = name or (path.resolve().name if path.is_dir() else path.stem), settings.columns
    files = _corpus_files(path) if path.is_dir() else [path]
    if path.is_dir() and (len(files) != 1 or _splits_named(files[0])):
        return SplitCorpus(name, partial(_read_split, path, columns), path)
    return WholeCorpus(name, partial(read_placed_dialogues, files[0], columns), settings)


def _read_split(folder: Path, columns: ColumnsConfig, split: str) -> list[PlacedDialogue]:
    first, *shards = _files(folder, split)
    return read_placed_dialogues(first, columns, *shards)


def _corpus_files(folder: Path) -> list[Path]:
    """A data set from the Hub keeps them under `data`."""
    for place in (folder, folder / "data"):
        files = (path for path in place.glob("[!.~]*") if path.suffix.lower() in SUFFIXES and path.is_file())
        if found := sorted(files):
            return found
    return []


def _splits_named(path: Path) -> list[str]:
    words = re.sub(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])", " ", path.stem).lower()
    return [split for split, word in _SPLIT_WORDS.items() if word.search(words)]


def _files(folder: Path, split: str) -> list[Path]:
    """The file that names the split and no other, or its shards. A bare name wins over a longer one."""
    found = [path for path in _corpus_files(folder) if _splits_named(path) == [split]]
    bare = [path for path in found if path.stem.lower() in FILE_NAMES[split]]
    found = [path for path in bare if path.suffix.lower() in (".jsonl", *TABLES)] or bare or found
    if not found:
        raise UserError(
            f"There is no {folder / split}.jsonl, nor any file ({', '.join(SUFFIXES)}) that names this split "
            "and no other. A corpus is one file, or a folder with train, valid and test files. For a public "
            "corpus, give its name and point data.root (or --root) at the folder."
        )
    wholes = [_SHARD.sub("", path.name) for path in found]
    if other := next((path for path, whole in zip(found, wholes, strict=True) if whole != wholes[0]), None):
        raise UserError(f"{folder} holds both {found[0].name} and {other.name}. Keep one of them.")
    if len(found) != (due := int(shard[1]) if (shard := _SHARD.search(found[0].name)) else 1):
        raise UserError(f"{folder} holds {len(found)} files like {found[0].name}, where {due} are due.")
    return found


class EverydayCorpus(SplitCorpus):
    """The demo's, in which a friend answers a user's news.

    `everyday_news` is the same, and also trains on single messages, which teach only emotions.
    """

    replies_by = "Friend"

    def __init__(self, folder: Path) -> None:
        def read(split: str) -> list[PlacedDialogue]:
            dialogues = _read_split(folder.with_name("everyday"), ColumnsConfig(), split)
            if folder.name == "everyday_news" and split == "train":
                dialogues += _read_split(folder, ColumnsConfig(), split)
            return dialogues

        super().__init__(folder.name, read, folder)
