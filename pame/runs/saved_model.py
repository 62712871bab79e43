"""A model's path or Hugging Face Hub id -> a folder."""

import os
from pathlib import Path

from huggingface_hub import snapshot_download

from pame.errors import UserError, first_line
from pame.io.hub import is_hub_id
from pame.io.paths import with_home
from pame.model.bundle import HISTORY, INDICATOR, MANIFEST, TOKENIZER, WEIGHTS, find_model

_FILES = (MANIFEST, WEIGHTS, TOKENIZER, INDICATOR, HISTORY)


def locate(name: str | os.PathLike[str]) -> Path:
    if not is_hub_id(name):
        return with_home(name)
    try:
        folder = Path(snapshot_download(str(name), allow_patterns=[*_FILES, *(f"model/{f}" for f in _FILES)]))
    except Exception as error:  # the client passes on those of its HTTP library, which it has changed before
        raise UserError(
            f"There is no folder {name}, and the Hugging Face Hub did not give it: {first_line(error)}\n"
            "Give a trained run, such as checkpoints/meld, or the id of a PAME model."
        ) from None
    if find_model(folder) is None:
        raise UserError(f"{name} on the Hugging Face Hub has no {MANIFEST}, so it is not a PAME model.")
    return folder
