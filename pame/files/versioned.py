"""Our own JSON files, each of which names its format version."""

import json
from pathlib import Path
from typing import Any

from pame.errors import UserError
from pame.files.text import read_text


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
        newer = content["format"] > newest
    except (json.JSONDecodeError, KeyError, TypeError):
        raise UserError(f"{path} is damaged or not PAME's. Copy it again.") from None
    if newer:
        raise UserError(
            f"{path} has format {content['format']}, and this PAME reads up to {newest}. Upgrade PAME."
        )
    return content
