"""MELD (Poria et al. 2019): scenes from Friends, with an emotion on every turn."""

from pathlib import Path

from pame.data_modules.corpus import Corpus, Counts, known_split
from pame.data_modules.download import cache_folder, fetch_files
from pame.data_modules.rows import PlacedTurn, find_file, gather, read_label
from pame.dialogue import Dialogue
from pame.files.dialogues import make_turn
from pame.files.table import Row, read_table

URL = "https://raw.githubusercontent.com/declare-lab/MELD/2d2011b409d3ca2d7e94460cd007d434b1d0a102/data/MELD"
FILES = {"train": "train_sent_emo.csv", "valid": "dev_sent_emo.csv", "test": "test_sent_emo.csv"}
SHA256 = {
    "train_sent_emo.csv": "d2fa2d6529cf03cac2989efec05c9b27d8fd2f4c8fc5974c7ae88aa537fa02db",
    "dev_sent_emo.csv": "2e89c6f8aa182d6f62f8c6331aece905ac7273ca4999660bfb5213e1d0370c1c",
    "test_sent_emo.csv": "8d37103938f7067600839fe29d5a114a6cd1bcdafb75bec101e06464c5006888",
}
PUBLISHED = {
    "train": Counts(1_038, 9_989, 8_951, 9_989),
    "valid": Counts(114, 1_109, 995, 1_109),
    "test": Counts(280, 2_610, 2_330, 2_610),
}
LABELS = ("anger", "disgust", "fear", "joy", "neutral", "sadness", "surprise")
COLUMNS = ("Utterance", "Speaker", "Emotion", "Dialogue_ID", "Utterance_ID")


class Meld(Corpus):
    name = "meld"
    labels = LABELS
    published = PUBLISHED

    def __init__(self, root: Path | None = None) -> None:
        self.root = root

    def read(self, split: str) -> list[Dialogue]:
        path = self._file(FILES[known_split(split)])
        return gather(path, (_turn(split, row) for row in read_table(path, COLUMNS)))

    def _file(self, name: str) -> Path:
        if self.root is not None:
            return find_file(self.root, ("meld", "MELD", "data/MELD"), name)
        folder = cache_folder(self.name)
        if not (folder / name).is_file():
            fetch_files(URL, SHA256, folder)
        return folder / name


def _turn(split: str, row: Row) -> PlacedTurn:
    turn = make_turn(
        row.where, row.cells["Speaker"], row.cells["Utterance"], read_label(row, "Emotion", LABELS)
    )
    return PlacedTurn(row.where, f"{split}_dia{row.number('Dialogue_ID')}", row.number("Utterance_ID"), turn)
