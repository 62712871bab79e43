"""Our own JSON files, each of which names its format version."""

import json
from pathlib import Path
from typing import Any

from pame.errors import UserError
from pame.io.text import read_text


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
        check_format(path, content["format"], newest)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path} is damaged or not PAME's: line {error.lineno} is not JSON. Mend it, or copy it again."
        ) from None
    except (KeyError, TypeError):
        raise UserError(f"{path} is damaged or not PAME's. Copy it again.") from None
    return content


def check_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise UserError(f"{path} has format {found}, and this PAME reads up to {newest}. Upgrade PAME.")
