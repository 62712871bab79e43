"""Telling a Hugging Face Hub id from a path."""

import os
import re
from pathlib import Path

_ID = re.compile(r"(\w[\w.-]*)(/[\w.-]+)?", re.ASCII)


def is_hub_id(name: str | os.PathLike[str], bare: bool = False) -> bool:
    """A mistyped run must not fetch a stranger's model, so `a/b` is local if there is a folder `a`.

    With `bare`, an id may lack its owner, as `roberta-base` does.
    """
    match = _ID.fullmatch(name) if isinstance(name, str) else None
    return bool(match and (bare or match[2]) and match[1] != "checkpoints" and not Path(match[1]).is_dir())
