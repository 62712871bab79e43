"""What a Responder and its conversations share: a model on its device, and the reading of their options."""

import logging
from collections.abc import Generator, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from typing import TypedDict

import numpy as np
import torch

from pame.config import Config, DecodeConfig, merge
from pame.encoding.batch import collate
from pame.encoding.tree import Tree
from pame.errors import UserError, curing_out_of_memory, suggest
from pame.inference.answering import Answering, answer_trees
from pame.inference.decoding import check_room
from pame.inference.pictures import TEXT_ONLY, PictureEncoder
from pame.inference.question import Question
from pame.inference.reply import Reply
from pame.inference.trunk_cache import TrunkCache
from pame.model.bundle import Bundle

OTHER_DEVICE = "Choose a device with more free memory, such as cpu."

log = logging.getLogger(__name__)


class Options(TypedDict, total=False):
    """None stands for the run's own setting, or for what the model perceives."""

    seed: int | None
    top_p: float | None
    temperature: float | None
    max_steps: int | None
    emotion: str | None
    personality: str | None


@dataclass(frozen=True)
class Settings:
    decode: DecodeConfig
    seed: int
    emotion: int | None


class Engine:
    def __init__(self, bundle: Bundle, config: Config, device: torch.device) -> None:
        self.bundle, self.config, self.device = bundle, config, device
        with curing_out_of_memory(OTHER_DEVICE):
            self.network = bundle.network.to(device)
        recipe = bundle.vision if self.network.settings.vision else None
        self.picture_encoder = recipe and PictureEncoder(config.vision, recipe)
        check_room(self.network, config.decode)

    def settle(self, options: Options) -> Settings:
        if unknown := sorted(options.keys() - Options.__optional_keys__):
            raise TypeError(
                f"There is no option '{unknown[0]}'. {suggest(unknown[0], Options.__optional_keys__)}"
            )
        config, given = self.config, {key: value for key, value in options.items() if value is not None}
        given = {
            key: value.item() if isinstance(value, np.generic) else value for key, value in given.items()
        }
        given.pop("personality", None)  # it is a field of the last turn
        emotion = self.label(str(given.pop("emotion"))) if "emotion" in given else None
        if given:
            layer = {"seed": given.pop("seed", config.seed), "decode": asdict(config.decode) | given}
            config = merge([("the options", layer)])
            check_room(self.network, config.decode)
        return Settings(config.decode, config.seed, emotion)

    def label(self, emotion: str) -> int:
        labels, name = self.network.labels, emotion.strip().lower()
        if name not in labels:
            cure = suggest(name, labels) if labels else "It was trained without labels."
            raise UserError(f"This model has no emotion '{emotion[:40]}'. {cure}")
        return labels.index(name)

    @torch.inference_mode()
    def replies(self, questions: Sequence[Question], settings: Settings) -> list[Reply]:
        trees = self._trees(questions)
        return answer_trees(self.bundle, trees, settings.decode, settings.seed, settings.emotion)

    @torch.inference_mode()
    def states(
        self, question: Question, settings: Settings, cache: TrunkCache
    ) -> Generator[Reply, None, None]:
        with curing_out_of_memory(OTHER_DEVICE):
            answering = Answering(self.bundle, collate(self._trees([question])).to(self.device), cache)
            if settings.emotion is not None:
                answering.impose_emotions([settings.emotion])
            yield from answering.growing_reply(settings.decode, settings.seed)

    def _trees(self, questions: Sequence[Question]) -> list[Tree]:
        dialogues = [question.dialogue for question in questions]
        trees = self.bundle.encoder.encode(dialogues, lambda dialogue: [len(dialogue.turns)])
        seen = [(tree, q.picture) for tree, q in zip(trees, questions, strict=True) if q.picture is not None]
        if encoder := self.picture_encoder:
            sources = {id(source): source for _, source in seen}
            features = lru_cache(1)(lambda key: encoder.features(sources[key]))  # candidates share a picture
            for tree, source in seen:
                tree.turns[-1].picture = partial(features, id(source))
        elif seen:
            log.warning(TEXT_ONLY)
        return trees
