"""A conversation as plain data."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

SPLITS = ("train", "valid", "test")
SIDES = ("left", "right")
VISION, AUDIO = "vision", "audio"  # the streams that PAME encodes itself
AXES = ("EI", "SN", "TF", "JP")
TYPES = tuple("".join(letters) for letters in product(*AXES))


@dataclass(frozen=True)
class Media:
    """A clip, an image or a recording, or the part of one that holds a turn."""

    path: Path
    span: tuple[float, float] | None = None  # in seconds
    side: str | None = None  # one of SIDES: that half of the picture


@dataclass(frozen=True)
class Numbers:
    """A turn's features that came inline, and not in a file."""

    fp32: bytes = field(repr=False)
    width: int


@dataclass(frozen=True)
class Turn:
    speaker: str
    text: str  # never empty; on one line, unless it is a chat's message
    emotion: str | None = None
    media: Media | None = None
    personality: str | None = None  # one of TYPES, or some of its letters
    intent: str | None = None
    audio: Media | None = None
    features: Mapping[str, Path | Numbers] = field(default_factory=dict, hash=False)  # by stream
    id: str | None = field(default=None, compare=False)  # the corpus's own, by which features are found


@dataclass(frozen=True)
class Controls:
    """What a reply is written under. The first two describe the turn that it answers."""

    emotion: str | None = None
    personality: str | None = None  # letters, like `persona`
    intent: str | None = None
    persona: str | None = None


@dataclass(frozen=True)
class Dialogue:
    id: str
    turns: tuple[Turn, ...]
    system: str | None = None  # its own system prompt
    asked: Mapping[str, object] = field(
        default_factory=dict, hash=False
    )  # the controls of a new reply, unchecked
    replies_by: str | None = None  # the one party that replies, where its layout has one
    fixed_reply: str | None = None  # given in place of a model's, to a person at risk

    @property
    def wording(self) -> str:
        """What identifies it across files, where ids differ or are line numbers."""
        return "\n".join(turn.text for turn in self.turns)

    @property
    def digest(self) -> str:
        """Of its wording, for where the text must not be stored."""
        return hashlib.sha256(self.wording.encode(errors="replace")).hexdigest()[:16]
