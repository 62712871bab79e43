"""`key.json`: whose replies each row of each sheet shows. Raters never see it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from pame.errors import UserError
from pame.io.atomic import write_text
from pame.io.versioned import read_versioned

FORMAT = 1
NAME = "key.json"
SHEETS = "sheets"  # the folder beside it
# Without digits or vowels, no spreadsheet takes a code for a number or a date, and none spells a word.
CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"
CODE_LENGTH = 8


@dataclass(frozen=True)
class Question:
    """One row of one rater's sheet."""

    code: str
    rater: str
    item: str  # the id in the systems' files
    systems: list[str]  # one to rate, or A and B to choose between
    replies: list[str]  # as shown
    check: bool  # then `systems` names the intact and the scrambled text

    @property
    def task(self) -> str:
        return "rating" if len(self.systems) == 1 else "choice"

    @property
    def sheet(self) -> str:
        return f"{self.rater}-{self.task}"


@dataclass(frozen=True)
class Key:
    seed: int
    systems: list[str]  # the first is compared with each of the others
    questions: list[Question]

    def sheets(self) -> dict[str, list[Question]]:
        sheets: dict[str, list[Question]] = {}
        for question in self.questions:
            sheets.setdefault(question.sheet, []).append(question)
        return sheets

    def save(self, folder: Path) -> None:
        write_text(folder / NAME, json.dumps({"format": FORMAT} | asdict(self)) + "\n")

    @staticmethod
    def load(folder: Path) -> "Key":
        if not (path := folder / NAME).is_file():
            raise UserError(f"No {NAME} in {folder}. First name the folder that `pame survey export` wrote.")
        content = read_versioned(path, FORMAT)
        try:
            return Key(content["seed"], content["systems"], [Question(**row) for row in content["questions"]])
        except (KeyError, TypeError):
            raise UserError(
                f"{path} is damaged. Repeat the export into a new folder to get it back."
            ) from None
