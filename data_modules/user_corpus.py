"""A user's own corpus: a folder with a file for each split, or one file that is split by dialogue."""

import logging
import random
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from pame.config import ColumnsConfig, DataConfig
from pame.data_modules.corpus import Corpus, known_split
from pame.dialogue import SPLITS, Dialogue
from pame.errors import UserError, suggest
from pame.io.dialogue_table import SUFFIXES, read_placed_dialogues
from pame.io.dialogues import PlacedDialogue

FILE_NAMES = {"train": ("train",), "valid": ("valid", "validation", "val", "dev"), "test": ("test",)}
WHOLE = "all"
MEDIA_HINT = "A turn names its own under `media`."

log = logging.getLogger(__name__)


def _labels(dialogues: list[PlacedDialogue]) -> tuple[str, ...]:
    return tuple(
        sorted({turn.emotion for placed in dialogues for turn in placed.dialogue.turns if turn.emotion})
    )


class SplitCorpus(Corpus):
    """Its splits are given apart."""

    media_hint = MEDIA_HINT

    def __init__(
        self, name: str, read_split: Callable[[str], list[PlacedDialogue]], folder: Path | None = None
    ) -> None:
        self.name, self.read_split, self.folder = name, read_split, folder

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return _labels(self._train)

    def read(self, split: str) -> list[Dialogue]:
        dialogues = self._train if split == "train" else self.read_split(known_split(split))
        for dialogue, places in dialogues:
            for turn, where in zip(dialogue.turns, places, strict=True):
                if turn.emotion is not None and turn.emotion not in self.labels:
                    train = _file(self.folder, "train").name if self.folder else "the train split"
                    cure = suggest(turn.emotion, self.labels) if self.labels else "Label turns there too."
                    raise UserError(f"{where}: the label {turn.emotion!r} is not in {train}. {cure}")
        if split != "train":
            self._warn_if_in_train(split, dialogues)
        return [placed.dialogue for placed in dialogues]

    def _warn_if_in_train(self, split: str, dialogues: list[PlacedDialogue]) -> None:
        train = {placed.dialogue.wording for placed in self._train}
        if twice := sum(placed.dialogue.wording in train for placed in dialogues):
            log.warning("Warning: %d of %d %s dialogues are also in train.", twice, len(dialogues), split)

    @cached_property
    def _train(self) -> list[PlacedDialogue]:
        return self.read_split("train")


class WholeCorpus(Corpus):
    """It is split by dialogue, with a seed."""

    media_hint = MEDIA_HINT
    split_is_drawn = True

    def __init__(
        self, name: str, read_whole: Callable[[], list[PlacedDialogue]], settings: DataConfig
    ) -> None:
        self.name, self.read_whole, self.settings = name, read_whole, settings

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return _labels(self._placed)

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
        return self.read_whole()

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
    read = partial(read_placed_dialogues, columns=settings.columns)
    if path.is_dir():
        return SplitCorpus(name or path.resolve().name, lambda split: read(_file(path, split)), path)
    return WholeCorpus(name or path.stem, partial(read, path), settings)


def _file(folder: Path, split: str) -> Path:
    names = {stem + suffix for stem in FILE_NAMES[split] for suffix in SUFFIXES}
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise UserError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one of them.")
    if not found:
        raise UserError(
            f"There is no {folder / split}.jsonl, .csv or .tsv. A corpus is one file, or a folder "
            "with train, valid and test files. For a public corpus, give its name and point data.root "
            "(or --root) at the folder."
        )
    return found[0]


class EverydayCorpus(SplitCorpus):
    """The demo's, in which a friend answers a user's news."""

    one_party_replies, names_are_people = True, False

    def __init__(self, folder: Path) -> None:
        super().__init__(
            folder.name, lambda split: read_placed_dialogues(_file(folder, split), ColumnsConfig()), folder
        )

    def replies(self, dialogue: Dialogue) -> list[int]:
        return list(range(1, len(dialogue.turns), 2))
