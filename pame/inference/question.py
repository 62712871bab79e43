"""A caller's turns -> a dialogue to answer, under the rules for dialogues in files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from pame.dialogue import Dialogue, Media, Turn
from pame.errors import UserError
from pame.io.dialogues import make_dialogue, turn_from_json, warn_of_ignored, with_options
from pame.io.traits import read_letters

Turns = Sequence[Mapping[str, Any]]
EXAMPLE = '[{"speaker": "Ana", "text": "I got the job!"}]'


@dataclass(frozen=True)
class Question:
    dialogue: Dialogue  # without emotions, which are predicted
    images: tuple[Image.Image | None, ...]  # of each turn, where its media is in memory

    @property
    def picture(self) -> Image.Image | Media | None:
        """A reply sees only that of the turn that it answers."""
        return self.dialogue.turns[-1].media if self.images[-1] is None else self.images[-1]


def read_question(given: Turns | Mapping[str, Any], number: int = 1, personality: object = None) -> Question:
    """`given` is the turns, or a dialogue that holds them. `personality` is that of the last turn."""
    id, turns = (given.get("id"), given.get("turns")) if isinstance(given, Mapping) else (None, given)
    where = f"Dialogue {(id := str(number if id is None else id))}"
    if not (isinstance(turns, Sequence) and turns and all(isinstance(turn, Mapping) for turn in turns)):
        raise UserError(f"{where}: give its turns as a list of one dict or more, like {EXAMPLE}")
    ignored: set[str] = set()
    fields = [{str(key).strip().casefold(): value for key, value in turn.items()} for turn in turns]
    if personality is not None:
        fields[-1]["personality"] = personality
    read = [_turn(f"{where}, turn {index + 1}", each, ignored) for index, each in enumerate(fields)]
    dialogue = make_dialogue(where, id, [turn for turn, _ in read])
    dialogue = with_options(where, dialogue, given if isinstance(given, Mapping) else {}, ignored)
    warn_of_ignored(where, ignored)
    return Question(dialogue, tuple(image for _, image in read))


def known_type(value: object) -> str | None:
    return read_letters("There is no type", value)


def _turn(where: str, fields: dict[str, Any], ignored: set[str]) -> tuple[Turn, Image.Image | None]:
    image = fields.pop("media") if isinstance(fields.get("media"), Image.Image) else None
    if not isinstance(
        fields.get("media"), str | os.PathLike | float | None
    ):  # NaN is a data frame's empty cell
        raise UserError(f"{where}: media is a {type(fields['media']).__name__}. Give a path or a PIL image.")
    if image is not None and fields.get("media_side"):
        raise UserError(f"{where}: media_side is for a file. Crop a PIL image yourself.")
    return replace(turn_from_json(where, fields, Path(), ignored), emotion=None), image
