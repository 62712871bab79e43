"""Dialogues that a program hands over. A run keeps a copy, so that it can be evaluated later."""

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pame.config import ColumnsConfig, DataConfig
from pame.data_modules.corpus import Corpus
from pame.data_modules.user_corpus import FILE_NAMES, WHOLE, SplitCorpus, WholeCorpus, corpus_at
from pame.dialogue import Dialogue
from pame.errors import UserError
from pame.io.atomic import write_text
from pame.io.dialogues import EXAMPLE, PlacedDialogue, dialogue_to_json, dialogues_from_json
from pame.io.json_items import Item
from pame.io.layouts import Layout
from pame.io.paths import Name

IN_MEMORY = "(in memory)"  # stands in `data.name`
NAME = "dialogues"  # of the run's default folder, and in the feature store
Data = Name | Iterable[Any] | Mapping[str, Iterable[Any]]  # a corpus's name or path; dialogues; or by split

_SPLIT_OF = {name: split for split, names in FILE_NAMES.items() for name in names}


class GivenDialogues:
    def __init__(self, given: Any) -> None:
        """They are read at once, so a generator is used only once."""
        self.parts: dict[str, list[PlacedDialogue]] = {}
        for key, dialogues in given.items() if isinstance(given, Mapping) else [(None, given)]:
            split = WHOLE if key is None else _SPLIT_OF.get(str(key).lower())
            if split is None or split in self.parts:
                raise UserError(f"'{key}' is not a split, or is one twice. Use train, valid and test.")
            source = "The data" if key is None else f"The {key} split"
            if hasattr(dialogues, "iloc"):
                raise UserError(
                    f"{source} is a data frame. Give its rows, as dicts with `turns` or `messages`."
                )
            if isinstance(dialogues, str) or not isinstance(dialogues, Iterable):
                raise UserError(f"{source} is a {type(dialogues).__name__}. Give dialogues like {EXAMPLE}")
            items = (Item(f"{source}, item {n}", str(n), value) for n, value in enumerate(dialogues, start=1))
            self.parts[split] = list(dialogues_from_json(source, items, Path(), Layout()))

    def corpus(self, settings: DataConfig) -> Corpus:
        if WHOLE in self.parts:
            return WholeCorpus(NAME, lambda: self.parts[WHOLE], settings).replied_by(settings.replies_by)
        return SplitCorpus(NAME, self.read_split).replied_by(settings.replies_by)

    def save(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        for part, placed in self.parts.items():
            lines = (json.dumps(dialogue_to_json(dialogue)) + "\n" for dialogue, _ in placed)
            write_text(folder / f"{part}.jsonl", "".join(lines))

    def read_split(self, split: str) -> list[PlacedDialogue]:
        if split not in self.parts:
            raise UserError(f"The data has no '{split}'. Add it, or give one list, which PAME splits itself.")
        return self.parts[split]


class HeldOutDialogues(Corpus):
    """All of them stand for whichever split is scored. Their labels are checked against the model's."""

    name, labels = NAME, ()

    def __init__(self, given: GivenDialogues) -> None:
        self.given = given

    def read(self, split: str) -> list[Dialogue]:
        return [dialogue for dialogue, _ in self.given.parts.get(WHOLE) or self.given.read_split(split)]


def read_data(data: Data | None) -> tuple[str | None, GivenDialogues | None]:
    """What `data.name` is to be, and the dialogues if they were handed over."""
    if isinstance(data, str | os.PathLike):
        return os.fspath(data), None
    return (None, None) if data is None else (IN_MEMORY, GivenDialogues(data))


def saved_corpus(folder: Path, settings: DataConfig) -> Corpus:
    if not folder.is_dir():
        raise UserError(f"There is no {folder}, which held the run's dialogues. Add data.name=PATH.")
    return corpus_at(folder, replace(settings, columns=ColumnsConfig()), NAME).replied_by(settings.replies_by)
