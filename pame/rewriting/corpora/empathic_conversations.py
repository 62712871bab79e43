"""Empathic Conversations (Omitaomu et al. 2022) from WASSA 2023: each turn's empathy, from 0 to 5.

WASSA's dev set is our test split. Every tenth conversation of its train set is our valid split.
"""

import math
import re
from pathlib import Path

from pame.data_modules.corpus import known_split
from pame.data_modules.download import fetch_archive
from pame.data_modules.rows import find_file
from pame.errors import UserError
from pame.io.cache import cache_folder
from pame.io.records import numbered_lines
from pame.io.table import Row, read_table
from pame.io.text import clean_text, read_text
from pame.rewriting.corpora.sentences import Sentence, SentenceCorpus

URL = (
    "https://raw.githubusercontent.com/CAS-SIAT-XinHai/XinHai-at-WASSA2024/"
    "add98983b0b14f1055ab6205407e9e892291fbe4/evaluations/llmeval/wassa2023/wassa2023.zip"
)
TRAIN, DEV, GOLD = (
    "WASSA23_conv_level_with_labels_train.tsv",
    "WASSA23_conv_level_dev.tsv",
    "goldstandard_CONV_dev.tsv",
)
SHA256 = {
    TRAIN: "f0a865931f49659b7e0ce232d1248b62cd677ccebc6abe617cc6a626f95059e5",
    DEV: "5942cb5774e6ec58306e329df7b29caef09902aeb4b061b36a30e7c0db604f4f",
    GOLD: "35d99118a54f9081f0db26fd77bebe0823388bc07677b0681d8f2e031bf43af6",
}
TOP_SCORE = 5
# The test conversations of Qu et al. 2023. A scorer of their rewrites must not have been trained on them.
PAPER_TEST = frozenset((
    36, 46, 68, 117, 118, 131, 132, 138, 139, 156, 158, 195, 197, 203, 213, 218, 247, 248, 267, 275, 302,
    304, 322, 342, 355, 358, 359, 410, 426, 428, 434, 438, 439, 448, 463, 467, 468, 476, 477, 479, 499,
))  # fmt: skip


class EmpathicConversations(SentenceCorpus):
    name = "empathic_conversations"
    labels = ("empathy",)

    def read(self, split: str) -> list[Sentence]:
        if known_split(split) == "test":
            return self._dev()
        kept = [sentence for sentence in self._train() if int(sentence.conversation) not in PAPER_TEST]
        valid = set(sorted({sentence.conversation for sentence in kept}, key=int)[::10])
        return [sentence for sentence in kept if (sentence.conversation in valid) == (split == "valid")]

    def everything(self) -> list[Sentence]:
        return [*self._train(), *self._dev()]

    def _train(self) -> list[Sentence]:
        rows = read_table(self._file(TRAIN), ("conversation_id", "text", "Empathy"))
        return [_sentence(row, _score(row.where, row.cells["Empathy"])) for row in rows]

    def _dev(self) -> list[Sentence]:
        rows, path = list(read_table(self._file(DEV), ("conversation_id", "text"))), self._file(GOLD)
        scores = []
        for where, line in numbered_lines(path, read_text(path)).items():
            cells = re.split("[\t;|]" if re.search("[\t;|]", line) else ",", line.strip())
            if not any(cells):
                continue
            if len(cells) != 3:
                raise UserError(f"{where}: expected polarity, emotion and empathy, and no header.")
            scores.append(_score(where, cells[2]))
        if len(scores) != len(rows):
            raise UserError(
                f"{path} has {len(scores):,} rows, and {DEV} has {len(rows):,}. Fetch both again."
            )
        return [*map(_sentence, rows, scores)]

    def _file(self, name: str) -> Path:
        if self.root is None:
            fetch_archive(URL, list(SHA256), cache_folder(self.name), SHA256)
        return find_file(self.root or cache_folder(self.name), (self.name,), name)


def _sentence(row: Row, score: float) -> Sentence:
    if not (text := clean_text(row.cells["text"])):
        raise UserError(f"{row.where}: the text is empty. Fill it in, or fetch the file again.")
    return Sentence(str(row.number("conversation_id")), text, score)


def _score(where: str, cell: str) -> float:
    try:
        score = float(cell.strip('" ').replace(",", "."))
    except ValueError:
        score = math.nan
    if not 0 <= score <= TOP_SCORE:
        raise UserError(f"{where}: the empathy is {cell[:40]!r}, and must be a number from 0 to {TOP_SCORE}.")
    return score
