"""Whether controls steer: each is asked for on the same contexts, and a checker reads the replies.

The checkers learnt from other data than the labellers that taught the model.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from scipy import stats
from tqdm import tqdm

from pame.config import Config
from pame.data_modules.module import DialogueDataModule
from pame.data_modules.selection import scored_replies
from pame.dialogue import AXES, Controls
from pame.encoding.batch import collate
from pame.encoding.tree import Branch, Tree
from pame.evaluation.report.steering import FORMAT
from pame.inference.answering import Answering
from pame.model.bundle import Bundle
from pame.personality.indicator import Indicator
from pame.sentence_models.linear import INTENTS, LinearClassifier, news_of
from pame.sentence_models.valence import VALENCE

Check = Callable[[Sequence[str]], list[bool]]  # whether each reply obeys


@dataclass(frozen=True)
class Said:
    text: str
    cut_off: bool
    loss: float  # summed over its tokens, under the same model with no control asked for
    tokens: int


def measure_steering(
    bundle: Bundle, data: DialogueDataModule, split: str, contexts: int
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The figures, and a row of replies for each context."""
    trees = _contexts(data, split, contexts)
    branches = [tree.branches[0] for tree in trees]
    checks, unchecked = _checks(bundle, [branch.reference for branch in branches])
    said = _ask(bundle, trees, [Controls(), *checks], data.config)
    texts = {controls: [reply.text for reply in replies] for controls, replies in said.items()}
    figures = {
        "format": FORMAT,
        "contexts": len(trees),
        "settings": {"seed": data.config.seed, "decode": asdict(data.config.decode)},
        "no_control": _costs(said[Controls()]),
        "controls": {
            _name(controls): {
                "obeyed": _share(check(texts[controls])),
                "with_no_control": _share(check(texts[Controls()])),
            }
            | _costs(said[controls])
            for controls, check in checks.items()
        },
        "axes": {
            axis: _axis(axis, *(texts[Controls(persona=pole)] for pole in axis))
            for axis in AXES
            if Controls(persona=axis[0]) in checks
        },
        "unchecked": unchecked,
    }
    return figures, list(_rows(branches, texts))


def _contexts(data: DialogueDataModule, split: str, count: int) -> list[Tree]:
    """One reply from each of `count` dialogues, so that they are independent. Every run gets the same."""
    settings, rng = data.config.data, random.Random(data.config.data.split_seed)
    replies = {
        d.id: indices for d in data.splits[split] if (indices := scored_replies(data.corpus, d, settings))
    }
    chosen = {id: [rng.choice(replies[id])] for id in rng.sample(list(replies), min(count, len(replies)))}
    dialogues = [dialogue for dialogue in data.splits[split] if dialogue.id in chosen]
    trees = data.encoder.encode(dialogues, lambda dialogue: chosen[dialogue.id], data.streams.get(split))
    return [tree for tree in trees if tree.branches]


def _checks(bundle: Bundle, references: Sequence[str]) -> tuple[dict[Controls, Check], list[str]]:
    """The model's controls that a checker knows, and the names of the others."""

    def intent(name: str) -> Check:
        return lambda texts: [
            found == name for found in LinearClassifier.shipped("intent_checker").predict(texts)
        ]

    def pole(letter: str) -> Check:
        usual = np.median(_chances(letter, references))
        return lambda texts: (_chances(letter, texts) > usual).tolist()

    def emotion(name: str) -> Check:
        return lambda texts: [found == VALENCE[name] for found in news_of(texts)]

    settings = bundle.network.settings
    checks = {
        Controls(intent=name): intent(name) if name in INTENTS else None for name in bundle.habits.intents
    }
    if settings.chat_template and settings.personality:
        checks |= {Controls(persona=letter): pole(letter) for letter in "".join(AXES)}
    checks |= {Controls(name): emotion(name) if name in VALENCE else None for name in bundle.network.labels}
    return {key: check for key, check in checks.items() if check}, [
        _name(key) for key in checks if not checks[key]
    ]


@torch.inference_mode()
def _ask(
    bundle: Bundle, trees: Sequence[Tree], every: Sequence[Controls], config: Config
) -> dict[Controls, list[Said]]:
    """A context is read once, and its replies share their random numbers."""
    said: dict[Controls, list[Said]] = {controls: [] for controls in every}
    size, device = config.decode.batch_size, next(bundle.network.parameters()).device
    shown = config.trainer.get("enable_progress_bar", True)
    with tqdm(
        desc="Steering", total=len(trees) * len(every), unit="reply", disable=None if shown else True
    ) as progress:
        for start in range(0, len(trees), size):
            answering = Answering(bundle, collate(trees[start : start + size]).to(device), config.decode)
            count = len(answering.batch.branches)
            for controls in every:
                answering.asked = [controls] * count
                replies = answering.replies(config.seed)
                answering.asked = [Controls()] * count
                losses = answering.losses([bundle.encoder.fitting(reply.text) for reply in replies])
                said[controls] += [
                    Said(reply.text, reply.cut_off, loss.sum().item(), len(loss))
                    for reply, loss in zip(replies, losses, strict=True)
                ]
                progress.update(count)
    return said


def _costs(replies: Sequence[Said]) -> dict[str, Any]:
    return {
        "ppl": math.exp(sum(reply.loss for reply in replies) / sum(reply.tokens for reply in replies)),
        "cut_off": _share([reply.cut_off for reply in replies]),
    }


def _axis(axis: str, first: Sequence[str], second: Sequence[str]) -> dict[str, Any]:
    """Two equal replies are not in the right order."""
    chances = np.array([_chances(axis[0], texts) for texts in (first, second)])
    figures = {"ordered": _share((chances[0] > chances[1]).tolist()), "r": None}
    if np.ptp(chances) > 0:
        found = stats.pearsonr(np.repeat([1, 0], len(first)), chances.ravel())
        figures["r"] = {
            "value": float(found.statistic),
            "interval": [*map(float, found.confidence_interval())],
        }
    return figures


def _chances(letter: str, texts: Sequence[str]) -> np.ndarray:
    return np.array(
        [guess.probabilities[letter] for guess in Indicator.shipped("second_half").predict(texts)]
    )


def _share(hits: Sequence[bool]) -> dict[str, Any] | None:
    """In percent, with Wilson's 95% interval."""
    if not hits:
        return None
    interval = stats.binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return {"value": 100 * sum(hits) / len(hits), "interval": [100 * float(bound) for bound in interval]}


def _name(controls: Controls) -> str:
    return next((f"{key}={value}" for key, value in asdict(controls).items() if value), "none")


def _rows(branches: Sequence[Branch], texts: dict[Controls, list[str]]) -> Iterator[dict[str, Any]]:
    for number, branch in enumerate(branches):
        context = [
            {"speaker": turn.speaker, "text": turn.text}
            for turn in branch.dialogue.turns[: branch.answers + 1]
        ]
        yield {
            "id": branch.id,
            "context": context,
            "replies": {_name(key): texts[key][number] for key in texts},
        }
