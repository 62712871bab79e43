"""Questions -> replies, by the steps of `evaluate`: encode, perceive, decode."""

import logging
from collections.abc import Generator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from pame.config import Config, DecodeConfig, merge
from pame.encoding.batch import Batch, collate
from pame.encoding.tokens import NONE
from pame.encoding.tree import Tree
from pame.errors import UserError, suggest
from pame.inference.decoding import check_room, decode, decoding_steps
from pame.inference.pictures import Sight
from pame.inference.question import Question
from pame.inference.reply import Reply
from pame.inference.trunk_cache import TrunkCache
from pame.model.bundle import Bundle
from pame.model.network import Context
from pame.training.memory import SMALLER_BATCHES, curing_out_of_memory

UNFINISHED = "\ufffd "  # what the first bytes of a character decode to, until a later token brings the rest
TEXT_ONLY = "This model was trained without pictures, so it reads the text alone."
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
        self.sight = (
            Sight(config.vision, bundle.vision) if bundle.vision and self.network.settings.vision else None
        )
        check_room(self.network, config.decode)

    def settle(self, options: Options) -> Settings:
        if unknown := sorted(options.keys() - Options.__optional_keys__):
            raise TypeError(
                f"There is no option '{unknown[0]}'. {suggest(unknown[0], Options.__optional_keys__)}"
            )
        config, given = self.config, {key: value for key, value in options.items() if value is not None}
        given = {key: own.item() if isinstance(own, np.generic) else own for key, own in given.items()}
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
    @curing_out_of_memory(SMALLER_BATCHES)
    def replies(self, questions: Sequence[Question], settings: Settings) -> list[Reply]:
        trees, size, tokenizer = self._trees(questions), settings.decode.batch_size, self.bundle.tokenizer
        replies = []
        for part in (trees[start : start + size] for start in range(0, len(trees), size)):
            batch = collate(part).to(self.device)
            context, logits = self.network.perceive(batch)
            own = logits[[branch.turn for branch in batch.branches]]
            perceived = self._perceived(part, batch, context, own, settings)
            words = decode(self.network, batch, context, tokenizer, settings.decode, settings.seed)
            replies += [
                replace(r, text=tokenizer.decode(ids)) for r, ids in zip(perceived, words, strict=True)
            ]
        return replies

    @torch.inference_mode()
    def states(
        self, question: Question, settings: Settings, cache: TrunkCache
    ) -> Generator[Reply, None, None]:
        """The reply before its first word, after each token, and whole."""
        with curing_out_of_memory(OTHER_DEVICE):
            [tree], tokenizer = self._trees([question]), self.bundle.tokenizer
            batch = collate([tree]).to(self.device)
            context, logits = cache.perceive(self.network, tree, batch)
            [reply] = self._perceived([tree], batch, context, logits[-1:], settings)
            yield reply
            ids: list[int] = []
            for chosen in decoding_steps(
                self.network, batch, context, tokenizer, settings.decode, settings.seed
            ):
                ids += [word for _, word in chosen]
                yield replace(reply, text=tokenizer.decode(ids).rstrip(UNFINISHED))
            yield replace(reply, text=tokenizer.decode(ids))

    def _trees(self, questions: Sequence[Question]) -> list[Tree]:
        dialogues = [question.dialogue for question in questions]
        trees = self.bundle.encoder.encode(dialogues, lambda dialogue: [len(dialogue.turns)])
        seen = [(tree, q.picture) for tree, q in zip(trees, questions, strict=True) if q.picture is not None]
        if sight := self.sight:
            sources = {id(source): source for _, source in seen}
            features = lru_cache(1)(lambda key: sight.features(sources[key]))  # candidates share a picture
            for tree, source in seen:
                tree.turns[-1].picture = partial(features, id(source))
        elif seen:
            log.warning(TEXT_ONLY)
        return trees

    def _perceived(
        self, trees: Sequence[Tree], batch: Batch, context: Context, logits: Tensor, settings: Settings
    ) -> list[Reply]:
        """Replies without text. A given emotion takes the predicted one's place in `context`."""
        labels, chances, replies = self.network.labels, logits.softmax(1), []
        if settings.emotion is not None:
            context.emotion[:] = settings.emotion
            chances = torch.eye(len(labels))[[settings.emotion] * len(trees)]
        for tree, branch, own in zip(trees, batch.branches, chances.tolist(), strict=True):
            turn, label = tree.turns[-1], int(context.emotion[branch.turn])
            replies.append(
                Reply(
                    text="",
                    emotion=None if label == NONE else labels[label],
                    personality=turn.personality.type,
                    emotion_probabilities=dict(zip(labels, own, strict=True)),
                    personality_probabilities=turn.personality.probabilities,
                    with_picture=turn.picture is not None,
                )
            )
        return replies
