"""The files of `model/`: where they are, and their digest. Apart, as the report imports no torch."""

import hashlib
from functools import lru_cache
from pathlib import Path

from pame.errors import UserError
from pame.io.hub import refuse_run_without_model

MANIFEST = "model.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
HISTORY = "speakers.json"
INDICATOR = "personality.safetensors"
TURN_TOKENIZER = "emotion_tokenizer.json"
FILES = (MANIFEST, WEIGHTS, TOKENIZER, TURN_TOKENIZER, INDICATOR, HISTORY)


def find_model(path: Path) -> Path | None:
    return next((folder for folder in (path / "model", path) if (folder / MANIFEST).is_file()), None)


def require_model(path: Path, cure: str = "Give a trained run, such as checkpoints/meld.") -> Path:
    if folder := find_model(path):
        return folder
    refuse_run_without_model(path)
    if path.is_file():
        raise UserError(f"{path} is a file, and a model is a run's folder or the model/ in it. {cure}")
    if (path / "config.json").exists():
        raise UserError(f"{path} holds a model of transformers, which PAME takes only as model.base. {cure}")
    raise UserError(f"There is no {path / 'model' / MANIFEST if path.exists() else path}. {cure}")


def model_digest(path: Path) -> str | None:
    """None if there are no weights. The manifest holds the digests of a frozen base and of the encoders."""
    if (folder := find_model(path)) is None or not (folder / WEIGHTS).is_file():
        return None
    digest = hashlib.sha256()
    for file in filter(Path.is_file, (folder.absolute() / name for name in FILES)):
        status = file.stat()
        digest.update(
            _file_digest(file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        )
    return digest.hexdigest()[:16]


@lru_cache
def _file_digest(path: Path, *_version: int) -> bytes:
    """A process reads a large file again only once it has been touched."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
