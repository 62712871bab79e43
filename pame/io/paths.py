"""Paths as users type them."""

import os
from pathlib import Path

Name = str | os.PathLike[str]  # a path or, for a model, a Hub id


def with_home(path: Name) -> Path:
    """`~` expanded. Path's own method raises for the name of an unknown user, which may be a file's."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
