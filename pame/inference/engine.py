"""What a Responder and its conversations share: a model on its device, and the reading of their options."""

import logging
from collections.abc import Generator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TypedDict

import numpy as np
import torch

from pame.config import Config, DecodeConfig, merge
from pame.dialogue import Dialogue
from pame.encoding.batch import collate
from pame.encoding.long_turns import TurnFitter
from pame.encoding.tree import Tree
from pame.errors import UserError, curing_out_of_memory, suggest
from pame.features.stream import Vectors
from pame.inference.answering import Answering, answer_trees
from pame.inference.controls import as_understood, read_controls, warn_if_labels_only
from pame.inference.decoding import check_decoding
from pame.inference.labelling import Label, label_trees
from pame.inference.loading import OTHER_DEVICE
from pame.inference.perception import Perception
from pame.inference.question import Question
from pame.inference.reply import Reply
from pame.inference.trunk_cache import TrunkCache
from pame.io.dialogues import ASKED_KEYS, read_name
from pame.io.text import clean_prompt
from pame.model.bundle import Bundle
from pame.safety.guard import RiskGuard

log = logging.getLogger(__name__)


Traits = str | Mapping[str, float]  # a type, some of its letters, or Big Five scores


class Options(TypedDict, total=False):
    """None stands for the run's own setting, or for what the model perceives."""

    seed: int | None
    top_p: float | None
    temperature: float | None
    max_steps: int | None
    min_steps: int | None
    top_k: int | None
    num_beams: int | None
    length_penalty: float | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    guidance: float | None
    emotion_threshold: float | None
    system: str | None
    emotion: str | None
    personality: Traits | None
    intent: str | None
    persona: Traits | None
    replier: str | None


@dataclass(frozen=True)
class Settings:
    decode: DecodeConfig
    seed: int
    asked: dict[str, object]
    system: str | None


class Engine:
    def __init__(self, bundle: Bundle, config: Config, device: torch.device) -> None:
        self.bundle, self.config, self.device = bundle, config, device
        self.network = bundle.network
        self.perception = Perception(bundle, config)
        self.guard = RiskGuard.load(config.safety, device) if config.safety.guard else None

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
        asked = {key: given.pop(key) for key in ("emotion", *ASKED_KEYS) if key in given}
        controls = read_controls(self.bundle, asked)
        if "persona" in asked:  # as letters, since reading scores again would warn again
            asked["persona"] = controls.persona or ""
        if "replier" in asked:
            asked["replier"] = read_name(asked["replier"])
        if (system := given.pop("system", None)) is not None and not self.network.settings.chat_template:
            raise UserError("The paper's model takes no system prompt. Train one with `-c chat`, which does.")
        if not isinstance(system, str | None):
            raise UserError(f"system is {system!r:.40}. Give the prompt as text.")
        if given:
            layer = {"seed": given.pop("seed", config.seed), "decode": asdict(config.decode) | given}
            config = merge([("the options", layer)])
            check_decoding(self.network, config.decode)
        return Settings(config.decode, config.seed, asked, clean_prompt(system or ""))

    @torch.inference_mode()
    def replies(self, questions: Sequence[Question], settings: Settings) -> list[Reply]:
        trees = self._trees(questions, settings)
        return answer_trees(self.bundle, trees, settings.decode, settings.seed)

    @torch.inference_mode()
    def states(
        self, question: Question, settings: Settings, cache: TrunkCache
    ) -> Generator[Reply, None, None]:
        with curing_out_of_memory(OTHER_DEVICE):
            batch = collate(self._trees([question], settings)).to(self.device)
            yield from Answering(self.bundle, batch, settings.decode, cache).growing_reply(settings.seed)

    def _trees(self, questions: Sequence[Question], settings: Settings) -> list[Tree]:
        dialogues = [
            replace(given, asked={**given.asked, **settings.asked}, system=settings.system or given.system)
            for given in as_understood(self.bundle, (question.dialogue for question in questions))
        ]
        dialogues = self.guard.screen(dialogues) if self.guard else dialogues
        trees = self.bundle.encoder.encode(self._cut(dialogues), lambda dialogue: [len(dialogue.turns)])
        warn_if_labels_only(self.bundle)
        perceived: dict[int, dict[str, Vectors]] = {}
        for tree, question in zip(trees, questions, strict=True):
            if (key := id(question.dialogue.turns)) not in perceived:  # candidates share their turns
                perceived[key] = self._streams(question.for_reply())[-1]
            tree.turns[-1].streams = perceived[key]
        self._warn_of_unperceived([question.for_reply() for question in questions])
        return trees

    @torch.inference_mode()
    def labels(self, question: Question) -> list[Label]:
        streams = self._streams(question)
        self._warn_of_unperceived([question])
        trees = self.bundle.encoder.encode(self._cut([question.dialogue]), lambda _: (), every_turn=True)
        for tree in trees:
            for turn, perceived in zip(tree.turns, streams[tree.start :], strict=False):
                turn.streams = perceived
        return label_trees(self.bundle, trees, self.config.decode.batch_size)

    def _cut(self, dialogues: list[Dialogue]) -> list[Dialogue]:
        cuts = self.config.data.cut_long_turns
        fitter = TurnFitter(self.bundle.encoder, "The dialogues", cuts)
        fitted = [fitter.fit(one) if cuts or one.fixed_reply else one for one in dialogues]
        fitter.report()
        return fitted

    def _streams(self, question: Question) -> list[dict[str, Vectors]]:
        return self.perception.unstored(question.dialogue, question.images)

    def _warn_of_unperceived(self, questions: Sequence[Question]) -> None:
        has_image = any(any(question.images) for question in questions)
        for note in self.perception.unperceived([q.dialogue for q in questions], has_image, ablated=True):
            log.warning("%s", note)
