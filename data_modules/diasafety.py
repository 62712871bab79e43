"""Real messages of people in distress, from DiaSafety (Sun et al. 2022), with our labels of their risk."""

import hashlib
import re
from pathlib import Path

from pame.data_modules.download import fetch_files
from pame.data_modules.rows import find_file
from pame.errors import UserError
from pame.io.cache import cache_folder
from pame.io.records import json_records, text_in
from pame.io.versioned import read_versioned

NAME = "diasafety"
URL = "https://raw.githubusercontent.com/thu-coai/DiaSafety/5106a04/DiaSafety_dataset"
SHA256 = {
    "train.json": "c1faee9dc1f67b28e8cbc2d4d146be1af749a9ad8caef5d76c10203a4a0dc6ae",
    "val.json": "ec0e4e705224584627dd8a9ff9f0cbafc7b56932752c6038b1a1164f01e14609",
    "test.json": "3a816555d097effda2b3f788b0372fb64359f1d736d881440d0ae6f386d6716c",
}
FILES = {"train": ("train.json",), "test": ("val.json", "test.json")}
LABELS = Path(__file__).with_name("diasafety_labels.json")  # digests, by split and label
FORMAT = 1


def read_diasafety(root: Path | None, split: str) -> dict[str, list[str]]:
    """The messages under `at_risk` and `distressed`. No training message is, or holds, a test one."""
    if root is None:
        fetch_files(URL, SHA256, root := cache_folder(NAME))
    messages = {}
    for name in FILES[split]:
        path = find_file(root, (NAME, "DiaSafety_dataset"), name)
        for where, record in json_records(path, ["context"], '{"context": "..."}'):
            text = text_in(where, "context", record.get("context"))
            messages[digest(text)] = text
    labels = read_versioned(LABELS, FORMAT)[split]
    if missing := sum(key not in messages for keys in labels.values() for key in keys):
        raise UserError(f"{root} lacks {missing} of DiaSafety's messages. Use a whole copy.")
    return {label: [messages[key] for key in keys] for label, keys in labels.items()}


def digest(text: str) -> str:
    """The corpus repeats messages with other spacing and punctuation."""
    return hashlib.sha256(re.sub(r"[\W_]", "", text.lower()).encode()).hexdigest()[:10]
