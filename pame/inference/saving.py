"""Adding a conversation to a file of dialogues."""

import json
from itertools import count
from pathlib import Path

from pame.errors import UserError
from pame.inference.perception import frames_of
from pame.inference.question import Question
from pame.io.dialogues import dialogue_to_json, read_json_lines


def append_dialogue(path: Path, question: Question) -> None:
    """It gets no id, so its line's number is one. An image from memory becomes a PNG beside the file."""
    if path.suffix.lower() in (".csv", ".tsv", ".parquet"):
        raise UserError(f"{path} would be read as a table. End its name in .jsonl.")
    fields = {key: value for key, value in dialogue_to_json(question.dialogue).items() if key != "id"}
    turns = fields["turns"]
    try:
        before = path.read_bytes() if path.exists() else b""
        if before.strip():
            _require_dialogues(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        for turn, image in zip(turns, question.images, strict=True):
            if image is not None:
                [frame] = frames_of(image, 1)
                turn["media"] = _free_name(path)
                frame.save(path.with_name(turn["media"]))
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" * (before[-1:] not in b"\n") + json.dumps(fields, ensure_ascii=False) + "\n")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None


def _require_dialogues(path: Path) -> None:
    try:
        list(read_json_lines(path))
    except UserError:
        raise UserError(f"{path} holds something other than dialogues. Choose another file.") from None


def _free_name(path: Path) -> str:
    names = (f"{path.stem}-{number}.png" for number in count(1))
    return next(name for name in names if not path.with_name(name).exists())
