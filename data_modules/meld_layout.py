"""Finding MELD's tables and clips, however its archive was unpacked."""

import re
from pathlib import Path

from pame.errors import UserError

ARCHIVE = "MELD.Raw.tar.gz"
TABLES = {"train": "train_sent_emo.csv", "valid": "dev_sent_emo.csv", "test": "test_sent_emo.csv"}
# The inner archives, and what users unpack them to.
PARTS = {"train": "train", "valid": "dev", "test": "test"}
CLIP_FOLDERS = {
    "train": "train_splits",
    "valid": "dev_splits_complete",
    "test": "output_repeated_splits_test",
}
# Where both exist, the clip with this prefix has the duration that the table gives.
RECUT = "final_videos_test"
CLIP = re.compile(rf"({RECUT})?dia\d+_utt\d+\.mp4")
_WITHIN = (
    "", "MELD.Raw", "meld", "meld/MELD.Raw", "MELD", "MELD/MELD.Raw", "data/MELD", "MELD-RAW/MELD.Raw",
    "MELD.Raw/MELD.Raw", "videos", "clips",
)  # fmt: skip


def places(split: str) -> list[str]:
    """The folders under a root that may hold the split's table, its clips or their folder."""
    parts = dict.fromkeys(["", PARTS[split], split])
    return [str(Path(within, part)) for within in _WITHIN for part in parts]


def clip_folder(root: Path, split: str) -> Path | None:
    for place in places(split):
        # Ids restart in each split, so loose clips count only in a folder that is named for it.
        loose = [root / place] if Path(place).name in (PARTS[split], split) else []
        for folder in (root / place / CLIP_FOLDERS[split], *loose):
            if folder.is_dir() and any(CLIP.fullmatch(path.name) for path in folder.iterdir()):
                return folder
    return None


def empty_clip_folders(root: Path) -> dict[str, Path]:
    """A folder with the right name and no clips shows that video was meant to be there."""
    folders = (
        (split, root / place / name) for split, name in CLIP_FOLDERS.items() for place in places(split)
    )
    return {split: folder for split, folder in folders if folder.is_dir()}


def clip(folder: Path, dialogue: int, utterance: int) -> Path:
    name = f"dia{dialogue}_utt{utterance}.mp4"
    return folder / f"{RECUT}{name}" if (folder / f"{RECUT}{name}").is_file() else folder / name


def archives(root: Path) -> list[Path]:
    """What has yet to be unpacked: `root` itself, or its archives whose clips are not beside them."""
    if root.is_file():
        if root.suffix.lower() not in (".gz", ".tgz"):
            raise UserError(
                f"{root} is not {ARCHIVE}. Give that archive, or the folder that holds MELD's files."
            )
        return [root]
    lacking = [split for split in PARTS if clip_folder(root, split) is None]
    inner = [root / within / f"{PARTS[split]}.tar.gz" for split in lacking for within in _WITHIN]
    outer = [root / ARCHIVE] if len(lacking) == len(PARTS) else []
    return [path for path in inner if path.is_file()] or [path for path in outer if path.is_file()]
