"""A trained model that answers dialogues."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Unpack

import torch

from pame.config import Config
from pame.dialogue import VISION, Dialogue, Turn
from pame.encoding.long_turns import too_long
from pame.errors import UserError, first_line
from pame.gpu import default_device
from pame.inference.conversation import USER, Conversation
from pame.inference.engine import Engine, Options
from pame.inference.labelling import Label
from pame.inference.loading import load_for_answering
from pame.inference.question import Asked, read_question, read_questions
from pame.inference.reply import Reply, Stream
from pame.inference.trunk_cache import TrunkCache
from pame.io.text import clean_text
from pame.runs.saved_model import locate
from pame.runs.settings import inference_config


class Responder:
    """No call changes the next, so threads can share one."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @staticmethod
    def load(path: str | os.PathLike[str], *settings: str, device: str | None = None) -> "Responder":
        """`path` is a run, a `model/` folder or a Hub id. `settings` are `key=value` overrides."""
        for item in settings:
            if item.startswith("trainer.") and not item.startswith("trainer.precision="):
                raise UserError(f"{item} has no effect here. To choose a device, use the `device` option.")
        folder = locate(path)
        config = inference_config(folder, settings)
        _check_precision(config)
        return Responder(Engine(load_for_answering(folder, config, place := _device(device)), config, place))

    @property
    def emotions(self) -> tuple[str, ...]:
        """The labels that it can perceive or be given."""
        return self._engine.network.labels

    @property
    def intents(self) -> tuple[str, ...]:
        """Those that a reply can be asked for. The paper's model has none."""
        return tuple(self._engine.bundle.habits.intents)

    @property
    def takes_persona(self) -> bool:
        settings = self._engine.network.settings
        return settings.chat_template and settings.personality

    @property
    def sees_pictures(self) -> bool:
        return VISION in self.streams

    @property
    def streams(self) -> tuple[str, ...]:
        """What it perceives besides text: `vision`, `audio`, and the names of features."""
        return tuple(self._engine.bundle.streams)

    @property
    def seed(self) -> int:
        """That of a reply which is given none."""
        return self._engine.config.seed

    def fits(self, message: str) -> bool:
        """Whether a conversation's message is short enough to be read whole."""
        return not too_long(self._engine.bundle.encoder, Dialogue("", (Turn(USER, clean_text(message)),)))

    def refers(self, turns: Asked) -> bool:
        """Whether the guard for a person at risk would give its fixed message in place of a reply."""
        guard = self._engine.guard
        return guard is not None and guard.refers([read_question(turns).dialogue])[0]

    def label(self, turns: Asked) -> list[Label]:
        """Every turn's emotion and type, each from that turn and those before it."""
        return self._engine.labels(read_question(turns))

    def reply(self, turns: Asked, **options: Unpack[Options]) -> Reply:
        """Answer the last turn."""
        return self.reply_many([turns], **options)[0]

    def reply_many(self, dialogues: Iterable[Asked], **options: Unpack[Options]) -> list[Reply]:
        """A reply to each dialogue, in order, computed in batches."""
        settings = self._engine.settle(options)
        questions = read_questions(dialogues, options.get("personality"))
        return self._engine.replies(questions, settings) if questions else []

    def candidates(self, turns: Asked, count: int, **options: Unpack[Options]) -> list[Reply]:
        """`count` replies, each sampled on its own. The first is that of `reply`."""
        if not isinstance(count, int) or count < 1:
            raise UserError(f"count is {count!r}. Ask for 1 candidate or more.")
        first = read_question(turns, personality=options.get("personality"))
        if (settings := self._engine.settle(options)).decode.num_beams > 1 and count > 1:
            raise UserError("Beams always find the same reply. Ask for candidates with num_beams=1.")
        ids = (f"{first.dialogue.id}/{number}" for number in range(1, count))  # a model may draw by id
        others = [replace(first, dialogue=replace(first.dialogue, id=id)) for id in ids]
        return self._engine.replies([first, *others], settings)

    def stream(self, turns: Asked, **options: Unpack[Options]) -> Stream:
        """`reply`, piece by piece."""
        question = read_question(turns, personality=options.get("personality"))
        return Stream(self._engine.states(question, self._engine.settle(options), TrunkCache()))

    def conversation(self, turns: Asked = (), **options: Unpack[Options]) -> Conversation:
        """Begin one, or take up `turns`. `options` hold for all its replies."""
        return Conversation(self._engine, turns, options)


def _check_precision(config: Config) -> None:
    precision = config.trainer.get("precision", "32-true")
    if precision not in ("32-true", "bf16-mixed"):
        raise UserError(f"trainer.precision is {precision}. Here it is 32-true or bf16-mixed.")
    if precision != "32-true" and not config.model.lora_rank:
        raise UserError("trainer.precision is here for a frozen base. A model trained whole answers in fp32.")


def _device(name: str | None) -> torch.device:
    try:
        return torch.zeros(1, device=name or default_device()).device
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises the second
        raise UserError(f"Cannot use the device '{name}': {first_line(error)}\nTry cpu or cuda:0.") from None
