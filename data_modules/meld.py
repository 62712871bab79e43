"""MELD (Poria et al. 2019): scenes from Friends, with an emotion and a clip for every turn."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pame.data_modules.corpus import Corpus, Counts, known_split
from pame.data_modules.download import fetch_files, fetch_resumably
from pame.data_modules.meld_archive import unpack, unpacked_copy
from pame.data_modules.meld_layout import (
    ARCHIVE,
    CLIP_FOLDERS,
    TABLES,
    archives,
    clip,
    clip_folder,
    empty_clip_folders,
    places,
)
from pame.data_modules.rows import find_file, gather, read_label
from pame.dialogue import SPLITS, Dialogue, Media
from pame.errors import UserError
from pame.io.cache import cache_folder, sole_writer
from pame.io.dialogues import make_turn
from pame.io.grouping import PlacedTurn
from pame.io.table import Row, read_table

URL = "https://raw.githubusercontent.com/declare-lab/MELD/2d2011b409d3ca2d7e94460cd007d434b1d0a102/data/MELD"
VIDEO_URL = f"https://huggingface.co/datasets/declare-lab/MELD/resolve/main/{ARCHIVE}"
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
TIMES = ("StartTime", "EndTime")
_TIME = re.compile(r"(\d+):(\d+):(\d+)[,.](\d+)")


class Meld(Corpus):
    name = "meld"
    labels = LABELS
    published = PUBLISHED

    def __init__(self, root: Path | None = None, clips: Path | None = None, video: bool = True) -> None:
        self.root, self.clips, self.video = root, clips, video
        self.clip_root = (clips or root or cache_folder(self.name)).absolute()
        self.media_hint = (
            f"PAME looked for {CLIP_FOLDERS['train']} in {self.clip_root}. Point data.clips at {ARCHIVE} "
            "or its unpacked folder, or run `pame data download meld --video` and leave data.root out."
        )

    def read(self, split: str) -> list[Dialogue]:
        path, clips = self._table(known_split(split)), self._clip_folders.get(split) if self.video else None
        return gather(path, (_turn(split, row, clips) for row in read_table(path, COLUMNS)))

    def stated_seconds(self, split: str) -> dict[str, float]:
        stated = {}
        with suppress(UserError):  # a copy may lack the times, and a spreadsheet may have rewritten them
            for row in read_table(self._table(split), (*COLUMNS, *TIMES)):
                start, end = (_TIME.fullmatch(row.cells[column]) for column in TIMES)
                if start and end:
                    stated[_id(row)] = _seconds(end) - _seconds(start)
        return stated

    def _table(self, split: str) -> Path:
        name = TABLES[split]
        if self.root is None:
            folder = cache_folder(self.name)
            if not (folder / name).is_file():
                fetch_files(URL, SHA256, folder)
            return folder / name
        try:
            return find_file(self.root, places(split), name)
        except UserError:
            if not (packed := archives(self.root)):
                raise
            return find_file(unpacked_copy(packed), (), name)

    @cached_property
    def _clip_folders(self) -> dict[str, Path]:
        """Empty if there is no video. Otherwise each split's folder, or where it should have been."""
        root = self.clip_root
        roots = [root, unpacked_copy(packed)] if (packed := archives(root)) else [root]
        found = {split: folder for top in roots for split in SPLITS if (folder := clip_folder(top, split))}
        found = found or empty_clip_folders(root)
        if not found and self.clips:
            raise UserError(
                f"data.clips: there is no {', '.join(CLIP_FOLDERS.values())} or {ARCHIVE} in {root}."
            )
        return {split: found.get(split, root / CLIP_FOLDERS[split]) for split in SPLITS} if found else {}


def download_video(url: str | None = None) -> None:
    """Fetch and unpack the clips into the cache, where a Meld without a root finds them."""
    folder = cache_folder(Meld.name)
    with sole_writer(folder):
        if (folder / "MELD.Raw").is_dir():
            return
        # Out of the readers' sight, so that a damaged download stops no other command.
        own, fetched = folder / ARCHIVE, folder / "download" / ARCHIVE
        if not (own.is_file() or fetched.is_file()):
            fetched.parent.mkdir(exist_ok=True)
            fetch_resumably(url or VIDEO_URL, fetched)
        unpack([own if own.is_file() else fetched], folder / "MELD.Raw")
        fetched.unlink(missing_ok=True)


def _id(row: Row) -> str:
    return f"dia{row.number('Dialogue_ID')}_utt{row.number('Utterance_ID')}"


def _seconds(time: re.Match[str]) -> float:
    hours, minutes, seconds, milliseconds = map(int, time.groups())
    return 3600 * hours + 60 * minutes + seconds + milliseconds / 1000


def _turn(split: str, row: Row, clips: Path | None) -> PlacedTurn:
    label = read_label(row, "Emotion", LABELS)
    turn = make_turn(row.where, row.cells["Speaker"], row.cells["Utterance"], label)
    dialogue, utterance = row.number("Dialogue_ID"), row.number("Utterance_ID")
    media = Media(clip(clips, dialogue, utterance)) if clips else None
    turn = replace(turn, media=media, id=_id(row))
    return PlacedTurn(row.where, f"{split}_dia{dialogue}", utterance, turn)
