"""EmpatheticIntents (Welivita and Pu 2020): EmpatheticDialogues' turns, model-labelled by its authors' BERT.

There is a file for each emotion, in which all splits are mixed.
"""

from pathlib import Path
from typing import NamedTuple

from pame.data_modules.empathetic_dialogues import LABELS as EMOTIONS
from pame.data_modules.rows import read_label
from pame.errors import UserError
from pame.io.table import read_table
from pame.sentence_models.linear import INTENTS, OTHER

COLUMNS = ("Dialog_ID", "Type", "Actor", "Text", "Label")
LABELS = (*INTENTS, *EMOTIONS, "neutral")


class LabelledTurn(NamedTuple):
    dialogue: str  # its id in EmpatheticDialogues
    by_listener: bool
    text: str
    intent: str  # one of INTENTS, or OTHER


def read_intents(folder: Path) -> list[LabelledTurn]:
    if not (paths := sorted(folder.glob("[!.]*.csv"))):
        raise UserError(
            f"No CSV file in {folder}. Give the folder datasets/empatheticdialogues_annotated of "
            "https://github.com/anuradha1992/EmpatheticIntents."
        )
    turns = []
    for row in (row for path in paths for row in read_table(path, COLUMNS)):
        if row.cells["Type"] == "utterance":
            label, by_listener = read_label(row, "Label", LABELS), row.cells["Actor"] == "listener"
            intent = label if label in INTENTS else OTHER
            turns.append(LabelledTurn(row.cells["Dialog_ID"], by_listener, row.cells["Text"], intent))
    return turns
