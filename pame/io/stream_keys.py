"""Telling a turn's `audio` and `features` from keys that a corpus has under those names for other things."""

import os
from collections.abc import Mapping
from numbers import Real
from pathlib import PurePath
from typing import Any

from pame.io.text import Note
from pame.io.vectors import SUFFIXES

NOT_AUDIO = Note("ignoring 'audio' where it is not a file's path, such as wav/1.wav.")
NOT_FEATURES = Note(
    "ignoring 'features' that are not a name with an .npy file, an .npz file or a list of numbers, as in "
    '"features": {"covarep": "1.npy"}.'
)


def with_usable_streams(fields: Mapping[str, Any], ignored: set[str]) -> dict[str, Any]:
    """`features` becomes a dict. What is to be said of a value of another shape joins `ignored`."""
    fields = dict(fields)
    if not _suffix(audio := fields.get("audio")):
        fields |= dict.fromkeys(("audio", "audio_start", "audio_end"), "")
        ignored.update([] if is_blank(audio) else [NOT_AUDIO])
    given = fields.get("features")
    named = given if isinstance(given, Mapping) else {None: given}
    fields["features"] = {}
    for name, value in named.items():
        if name is not None and (_suffix(value) in SUFFIXES or _is_array(value)):
            fields["features"][name] = value
        elif not is_blank(value):
            ignored.add(NOT_FEATURES)
    return fields


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, Real) and value != value)


def _suffix(value: object) -> str:
    """Of a file's path. Empty for anything else."""
    is_path = isinstance(value, str | os.PathLike) and "://" not in str(value)
    suffix = PurePath(str(value).strip()).suffix.lower() if is_path else ""
    return suffix if any(map(str.isalpha, suffix)) and suffix[1:].isalnum() else ""


def _is_array(value: object) -> bool:
    while isinstance(value, list | tuple) and value:
        if any(isinstance(item, Real) for item in value):
            return True
        value = value[0]
    return hasattr(value, "__array__") and not isinstance(value, Real | str)
