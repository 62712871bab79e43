"""A corpus in PAME's own format: a folder with train.jsonl, valid.jsonl and test.jsonl."""

from functools import cached_property
from pathlib import Path

from pame.data_modules.corpus import Corpus, known_split
from pame.dialogue import Dialogue
from pame.errors import UserError, suggest
from pame.files.dialogues import read_dialogues_by_line


class FolderCorpus(Corpus):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.resolve().name

    @cached_property
    def labels(self) -> tuple[str, ...]:
        emotions = {turn.emotion for dialogue in self._train.values() for turn in dialogue.turns}
        return tuple(sorted(emotion for emotion in emotions if emotion is not None))

    def read(self, split: str) -> list[Dialogue]:
        dialogues = self._train if split == "train" else self._by_line(split)
        for line, dialogue in dialogues.items():
            for number, turn in enumerate(dialogue.turns, start=1):
                if turn.emotion is not None and turn.emotion not in self.labels:
                    cure = suggest(turn.emotion, self.labels) if self.labels else "Label turns there too."
                    raise UserError(
                        f"{self.folder / split}.jsonl, line {line}, turn {number}: "
                        f"the label {turn.emotion!r} is not in train.jsonl. {cure}"
                    )
        return list(dialogues.values())

    @cached_property
    def _train(self) -> dict[int, Dialogue]:
        return self._by_line("train")

    def _by_line(self, split: str) -> dict[int, Dialogue]:
        path = self.folder / f"{known_split(split)}.jsonl"
        if not path.exists():
            raise UserError(
                f"There is no {path}. A corpus folder holds train.jsonl, valid.jsonl and test.jsonl; "
                "for a public corpus, give its name and point data.root (or --root) at the folder."
            )
        return read_dialogues_by_line(path)
