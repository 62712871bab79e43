"""EmpatheticDialogues (Rashkin et al. 2019): a speaker tells of a situation, and a listener responds.

The files look like CSV but are not quoted: a comma in the text is `_comma_`, and a double quote is text.
"""

import re
from pathlib import Path

from pame.data_modules.corpus import Corpus, Counts, known_split
from pame.data_modules.download import fetch_archive
from pame.data_modules.rows import find_file, gather, read_label
from pame.dialogue import SPLITS, Dialogue
from pame.errors import UserError
from pame.io.cache import cache_folder
from pame.io.dialogues import make_turn
from pame.io.grouping import PlacedTurn
from pame.io.table import Row, read_table
from pame.io.text import read_text

URL = "https://dl.fbaipublicfiles.com/parlai/empatheticdialogues/empatheticdialogues.tar.gz"
SHA256 = "56f234d77b7dd1f005fd365bb17769cfe346c3c84295b69bc069c8ccb83be03d"  # as ParlAI publishes it
PUBLISHED = {
    "train": Counts(19_533, 84_169, 40_254, 43_915),
    "valid": Counts(2_770, 12_078, 5_738, 6_340),
    "test": Counts(2_547, 10_973, 5_259, 5_714),
}
LABELS = (
    "afraid", "angry", "annoyed", "anticipating", "anxious", "apprehensive", "ashamed", "caring",
    "confident", "content", "devastated", "disappointed", "disgusted", "embarrassed", "excited", "faithful",
    "furious", "grateful", "guilty", "hopeful", "impressed", "jealous", "joyful", "lonely",
    "nostalgic", "prepared", "proud", "sad", "sentimental", "surprised", "terrified", "trusting",
)  # fmt: skip
COLUMNS = ("conv_id", "utterance_idx", "context", "prompt", "utterance", "selfeval")

# What only a program that writes quoted CSV leaves behind.
OTHER_HEADER = re.compile(r'conv_id *[";\t|]', re.IGNORECASE)
ESCAPED_CELL = re.compile(r',"[^",\n]*(?:""[^",\n]*)+",')
MERGED_ROWS = re.compile(r"\nhit:\d+_conv:")


class EmpatheticDialogues(Corpus):
    replies_by = "listener"
    names_are_people = False
    name = "empatheticdialogues"
    labels = LABELS
    published = PUBLISHED

    def __init__(self, root: Path | None = None) -> None:
        self.root = root

    def read(self, split: str) -> list[Dialogue]:
        path = self._file(f"{known_split(split)}.csv")
        text = read_text(path)
        resaved = bool(OTHER_HEADER.search(text) or ESCAPED_CELL.search(text))
        # In valid and test, a listener's row ends in candidate replies that the header does not name.
        return gather(path, map(_turn, read_table(path, COLUMNS, quoted=resaved, unnamed=1)), first=1)

    def _file(self, name: str) -> Path:
        if self.root is not None:
            return find_file(self.root, (self.name,), name)
        folder = cache_folder(self.name)
        if not (folder / name).is_file():
            fetch_archive(URL, [f"{split}.csv" for split in SPLITS], folder, SHA256)
        return folder / name


def _turn(row: Row) -> PlacedTurn:
    id, text, ratings = row.cells["conv_id"], row.cells["utterance"], row.cells["selfeval"]
    if MERGED_ROWS.search(row.cells["prompt"] + text):
        raise UserError(
            f"{row.where}: a spreadsheet took a stray double quote to open a cell, and merged the next rows "
            "into it. Use the original file."
        )
    if "|" not in ratings and re.search(r"\w", ratings.replace("_", "")):
        raise UserError(
            f"{row.where}: selfeval holds {ratings[:40]!r}, so a bare comma has shifted the cells. "
            "Write commas in the text as _comma_."
        )
    if not id:
        raise UserError(f"{row.where}: conv_id is empty. Fill it in on every row.")
    position, label = row.number("utterance_idx"), read_label(row, "context", LABELS)
    speaker, emotion = ("speaker", label) if position % 2 else ("listener", None)
    return PlacedTurn(
        row.where, id, position, make_turn(row.where, speaker, text.replace("_comma_", ","), emotion)
    )
