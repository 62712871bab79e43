"""Each metric's value for each rewrite. The models are loaded one at a time."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from pame.errors import UserError
from pame.evaluation.report.resampling import Array
from pame.io.text import clean_text
from pame.rewriting.evaluation.systems import System
from pame.sentence_models import defaults
from pame.sentence_models.bertscore import BertScore
from pame.sentence_models.bleurt import Bleurt
from pame.sentence_models.entailment import Entailment
from pame.sentence_models.perplexity import SentencePerplexity
from pame.sentence_models.trained import ActClassifier, EmpathyScorer

GEOMETRIC = "perplexity_geometric"  # held as logarithms; a few one-word sentences decide the plain mean
Loaded = TypeVar("Loaded")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Models:
    """None stands for the paper's model or, failing that, a smaller one."""

    scorer: str = defaults.SCORER
    classifier: str = defaults.CLASSIFIER
    act_threshold: float = defaults.ACT_THRESHOLD
    bertscore: str | None = None
    bertscore_layer: int | None = None
    bleurt: str | None = None
    perplexity: str | None = None
    entailment: str = defaults.METRIC_ENTAILMENT


@dataclass
class Ratings:
    values: dict[str, Array] = field(default_factory=dict)  # by metric: [system, sentence]
    models: dict[str, str] = field(default_factory=dict)  # by what they rate
    missing: dict[str, str] = field(default_factory=dict)  # the same, with the reason
    acts: list[list[str]] = field(default_factory=list)  # of the sources, then of each system

    def load(self, what: str, names: Sequence[str], make: Callable[[str], Loaded]) -> Loaded | None:
        self.missing[what] = "It was left out."
        for name in (name for name in names if name.lower() != defaults.NO_MODEL):
            try:
                model = make(name)
            except UserError as error:
                self.missing[what] = " ".join(str(error).split())
                log.warning("Warning: %s: %s", what, error)
                continue
            del self.missing[what]
            self.models[what] = name if name == names[0] else f"{name}, in place of {names[0]}"
            log.info("%s: %s", what, self.models[what])
            return model
        return None


def rate(systems: Sequence[System], models: Models) -> Ratings:
    layers = _bertscore_layers(models)
    ratings, size = Ratings(), len(systems[0].rows)
    sources = [clean_text(row.text) for row in systems[0].rows]
    rewrites = [clean_text(text) for system in systems for text in system.written]

    def grid(values: Sequence[float]) -> Array:
        return np.array(values, dtype=float).reshape(-1, size)

    def empathy() -> None:
        if scorer := ratings.load("Empathy", [models.scorer], EmpathyScorer):
            scores = grid(scorer.scores([*sources, *rewrites]))
            gains = scores[1:] - scores[0]
            ratings.values |= {"delta_empathy": gains, "accuracy": 100.0 * (gains > 0)}

    def acts() -> None:
        if rater := ratings.load(
            "Acts", [models.classifier], lambda n: ActClassifier(n, models.act_threshold)
        ):
            found = np.array(rater.acts([*sources, *rewrites])).reshape(-1, size)
            ratings.acts, ratings.values["act_accuracy"] = found.tolist(), 100.0 * (found[1:] == found[0])

    def meaning() -> None:
        if model := ratings.load("Meaning", [models.entailment], Entailment):
            ratings.values["meaning"] = 100 * grid(model.entails(rewrites, sources * len(systems)))

    def bertscore() -> None:
        if model := ratings.load("BERTScore", list(layers), lambda name: BertScore(name, layers[name])):
            ratings.models["BERTScore"] += f", at layer {model.pretrained.model.config.num_hidden_layers}"
            ratings.values["bertscore"] = grid(model.scores(sources * len(systems), rewrites))

    def bleurt() -> None:
        if model := ratings.load("BLEURT", _either(models.bleurt, defaults.BLEURT_MODELS), Bleurt):
            ratings.values["bleurt"] = grid(model.scores(sources * len(systems), rewrites))

    def perplexity() -> None:
        names = _either(models.perplexity, defaults.PERPLEXITY_MODELS)
        if model := ratings.load("PPL", names, SentencePerplexity):
            ratings.values["perplexity"] = grid(model.scores(rewrites))
            ratings.values[GEOMETRIC] = np.log(ratings.values["perplexity"])

    for metric in (empathy, acts, meaning, bertscore, bleurt, perplexity):
        metric()
    pairs = [pair for system in systems for pair in zip(system.rows, system.written, strict=True)]
    ratings.values["delta_length"] = grid([new.count(" ") - row.text.count(" ") for row, new in pairs])
    ratings.values["delta_words"] = grid([len(new.split()) - len(row.text.split()) for row, new in pairs])
    return ratings


def _either(chosen: str | None, usual: Sequence[str]) -> Sequence[str]:
    return usual if chosen is None else [chosen]


def _bertscore_layers(models: Models) -> dict[str, int]:
    usual, name = defaults.BERTSCORE_LAYERS, models.bertscore
    if name is None:
        return {hub_id: models.bertscore_layer or layer for hub_id, layer in usual.items()}
    known = usual | {hub_id.split("/")[1]: layer for hub_id, layer in usual.items()}
    if not (layer := models.bertscore_layer or known.get(name, 0)) and name.lower() != defaults.NO_MODEL:
        raise UserError(f"Say which layer of {name} BERTScore reads, with --bertscore-layer.")
    return {name: layer}
