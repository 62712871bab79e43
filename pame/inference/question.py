"""A caller's turns -> a dialogue to answer, under the rules for dialogues in files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from pame.dialogue import Dialogue, Turn
from pame.errors import UserError
from pame.io.dialogues import (
    make_dialogue,
    turn_from_json,
    warn_of_ignored,
    with_options,
)
from pame.io.layouts import Layout
from pame.io.traits import read_letters

Turns = Sequence[Mapping[str, Any]]
Asked = Turns | Mapping[str, Any]  # the turns or messages, or a dialogue that holds them
EXAMPLE = '[{"speaker": "Ana", "text": "I got the job!"}]'
_LAYOUT = Layout()


@dataclass(frozen=True)
class Question:
    dialogue: Dialogue  # without emotions, which are predicted
    images: tuple[Image.Image | None, ...]  # of each turn, where its media is in memory

    def for_reply(self) -> "Question":
        return Question(for_reply(self.dialogue), (*[None] * (len(self.images) - 1), self.images[-1]))


def for_reply(dialogue: Dialogue) -> Dialogue:
    """Without the streams of earlier turns, as a reply perceives only those of the turn that it answers."""
    earlier = (replace(turn, media=None, audio=None, features={}) for turn in dialogue.turns[:-1])
    return replace(dialogue, turns=(*earlier, dialogue.turns[-1]))


def read_questions(dialogues: Iterable[Asked], personality: object = None) -> list[Question]:
    """`personality` is that of each one's last turn. Nothing is warned of twice."""
    letters, questions = read_letters("The options: unknown personality", personality), []
    told: set[str] = set()
    for number, given in enumerate(dialogues, start=1):
        ignored: set[str] = set()
        questions.append(_question(given, number, None if personality is None else letters or "", ignored))
        warn_of_ignored(f"Dialogue {questions[-1].dialogue.id}", ignored - told)
        told |= ignored
    return questions


def read_question(given: Asked, personality: object = None) -> Question:
    return read_questions([given], personality)[0]


def known_type(value: object, noted: set[str] | None = None) -> str | None:
    return read_letters("There is no type", value, noted)


def _question(given: Asked, number: int, personality: str | None, ignored: set[str]) -> Question:
    id = str(number if not isinstance(given, Mapping) or given.get("id") is None else given["id"])
    is_list = isinstance(given, Sequence) and not isinstance(given, str)
    keys, turns = (
        _LAYOUT.read(f"Dialogue {id}", given, ignored) if is_list or isinstance(given, Mapping) else ({}, [])
    )
    where = f"Dialogue {(id := id if keys.get('id') is None else str(keys['id']))}"
    if not turns:
        raise UserError(f"{where}: give its turns as a list of one dict or more, like {EXAMPLE}")
    if personality is not None:
        turns[-1][1]["personality"] = personality
    read = [_turn(at, fields, ignored) for at, fields in turns]
    dialogue = with_options(make_dialogue(where, id, [turn for turn, _ in read]), keys, ignored, asking=True)
    return Question(dialogue, tuple(image for _, image in read))


def _turn(where: str, fields: dict[str, Any], ignored: set[str]) -> tuple[Turn, Image.Image | None]:
    image = fields.pop("media") if isinstance(fields.get("media"), Image.Image) else None
    if not isinstance(
        fields.get("media"), str | os.PathLike | float | None
    ):  # NaN is a data frame's empty cell
        raise UserError(f"{where}: media is a {type(fields['media']).__name__}. Give a path or a PIL image.")
    if image is not None and fields.get("media_side"):
        raise UserError(f"{where}: media_side is for a file. Crop a PIL image yourself.")
    return replace(turn_from_json(where, fields, Path(), ignored), emotion=None), image
