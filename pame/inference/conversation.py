"""A dialogue that grows by a message and a reply at a time, and reads only what is new."""

import os
from collections.abc import Generator, Mapping
from typing import Any, Unpack

from PIL import Image

from pame.errors import UserError
from pame.inference.engine import Engine, Options, Settings
from pame.inference.question import Asked, Question, known_type, read_question
from pame.inference.reply import Reply, Stream
from pame.inference.saving import append_dialogue
from pame.inference.trunk_cache import TrunkCache
from pame.io.dialogues import dialogue_to_json
from pame.io.paths import Name, with_home
from pame.io.text import clean_lines, one_line

USER = "User"

Picture = str | os.PathLike[str] | Image.Image


class Conversation:
    """Made by `Responder.conversation`. One thread at a time may use it."""

    def __init__(self, engine: Engine, turns: Asked, options: Options) -> None:
        self._engine, self._options = engine, options.copy()
        # Scores become letters here, so that they are not warned of with every message.
        if "persona" in (asked := engine.settle(options).asked):
            self._options["persona"] = str(asked["persona"])
        self._options["personality"] = known_type(options.get("personality"))
        self._cache = TrunkCache()
        self._open: Stream | None = None
        self.turns: list[dict[str, Any]] = []
        self._keys: dict[str, Any] = {}  # of a dialogue that was taken up
        if turns:
            question = read_question(turns)
            self.turns = _as_dicts(question)
            given = question.dialogue
            self._keys = {"system": given.system, "replies_by": given.replies_by, **given.asked}

    def say(
        self,
        text: str,
        media: Picture | None = None,
        speaker: str = USER,
        *,
        audio: Name | None = None,
        features: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Reply:
        """Answer a message, and add both to `turns`."""
        return self.stream(text, media, speaker, audio=audio, features=features, **options).finish()

    def stream(
        self,
        text: str,
        media: Picture | None = None,
        speaker: str = USER,
        *,
        audio: Name | None = None,
        features: Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Stream:
        """`say`, piece by piece. The message and the reply are added when the reply is whole."""
        options = self._options | options
        message = {"speaker": speaker, "text": text, "media": media, "audio": audio, "features": features}
        question = read_question(self._keys | {"turns": [*self.turns, message]}, options.get("personality"))
        self._close()
        self._open = Stream(self._states(question, self._engine.settle(options)))
        return self._open

    def forget_personality(self) -> None:
        """Let the model guess again. A type given with a message holds for that speaker until this."""
        self._options = self._options | {"personality": None}
        for turn in self.turns:
            turn.pop("personality", None)

    def reset(self) -> None:
        self.free_cache()
        self.turns = []

    def free_cache(self) -> None:
        """Give back its memory. The next reply reads the turns again."""
        self._close()
        self._cache = TrunkCache()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Add it as one line to a JSON Lines file, which `pame generate` and `pame finetune` read."""
        if not self.turns:
            raise UserError("Nothing has been said yet, so there is nothing to save.")
        system = self._options.get("system") or self._keys.get("system")
        question = read_question(
            {"turns": self.turns, "system": system, "replies_by": self._keys.get("replies_by")}
        )
        append_dialogue(with_home(path), question)

    def _close(self) -> None:
        """An unfinished reply must not go on in a cache that has moved on."""
        if self._open:
            self._open.close()
        self._open = None

    def _states(self, question: Question, settings: Settings) -> Generator[Reply, None, None]:
        for reply in self._engine.states(question, settings, self._cache):
            yield reply
        self.turns = _as_dicts(question)
        encoder = self._engine.bundle.encoder
        # The guard knows its own message by its text, so that stays whole.
        text = (
            reply.text
            if reply.crisis
            else encoder.fitting(encoder.tokenizer.as_turn(clean_lines(reply.text)))
        )
        if text:
            lines = {"keep_lines": True} if text != one_line(text) else {}
            self.turns.append({"speaker": reply.controls["replier"], "text": text, **lines})


def _as_dicts(question: Question) -> list[dict[str, Any]]:
    turns = zip(dialogue_to_json(question.dialogue)["turns"], question.images, strict=True)
    return [turn if image is None else turn | {"media": image} for turn, image in turns]
