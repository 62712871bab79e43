"""`origin.json`: the weights, data and settings behind the figures beside it."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pame.config import Config, DecodeConfig, file_layers, flatten, merge
from pame.dialogue import Dialogue
from pame.errors import UserError
from pame.io.atomic import write_text
from pame.io.hub import is_unfinished_run
from pame.io.text import read_text
from pame.io.versioned import read_versioned
from pame.runs.model_files import model_digest

FORMAT = 1
NAME = "origin.json"
METRICS = "metrics.json"
SETTINGS = "settings.json"
PRECISION = "trainer.precision"
UNRECORDED = (
    "An earlier PAME stored them without a digest of the weights. They are this model's, unless it was "
    "evaluated while it trained, or its files were replaced since."
)
_SCORING_KEYS = (
    "seed",
    *(f"decode.{key}" for key in asdict(DecodeConfig()) if key != "batch_size"),
    "data.speaker_changes_only",
    "data.test_dialogues",
)


@dataclass(frozen=True)
class Origin:
    """What is None or left out is not known, and so conflicts with nothing."""

    weights: str | None = None
    dialogues: str | None = None  # the same for every model that is scored on them
    inputs: str | None = (
        None  # all that this model read, before any shuffle: tokens, labels, types and streams
    )
    settings: Mapping[str, Any] = field(default_factory=dict)
    base: str | None = None  # of a baseline, whose weights are in no run
    labels: str | None = None  # the dialogues' own, which can be told without a model

    @staticmethod
    def of(figures: Path) -> "Origin":
        """Of the figures in that file. Released code left only their settings."""
        if not (path := figures.with_name(NAME)).exists():
            if not (path := figures.with_name(SETTINGS)).exists():
                return Origin()
            config = merge(file_layers(str(path)))
            precision = {PRECISION: config.trainer["precision"]} if "precision" in config.trainer else {}
            return Origin(settings=scoring_settings(config) | precision)
        stored = read_versioned(path, FORMAT)
        if stored.get("figures") != _figures_digest(read_figures(figures)):
            raise UserError(f"{figures} and {path} are not from one evaluation. Evaluate the run again.")
        return Origin(**{key: stored[key] for key in vars(Origin()) if key in stored})

    @contextmanager
    def storing(self, path: Path, figures: Mapping[str, Any]) -> Iterator[None]:
        """Around the writing of a result's other files. Cut short, it leaves figures that `of` refuses."""
        stored = {"format": FORMAT, "figures": _figures_digest(figures)} | asdict(self)
        write_text(path.with_name(NAME), json.dumps(stored, indent=2) + "\n")
        yield
        write_text(path, json.dumps(figures, indent=2) + "\n")

    def is_stale(self, run: Path) -> bool:
        """Weights that were deleted to save room were replaced by none, unless training has begun anew."""
        if self.weights is None:
            return False
        return found != self.weights if (found := model_digest(run)) else is_unfinished_run(run)

    def conflicts(self, other: "Origin") -> list[str]:
        """Each completes "It has ..."."""
        found = [
            f"{key}={value} and not {other.settings[key]}"
            for key, value in self.settings.items()
            if other.settings.get(key, value) != value
        ]
        for what, own, theirs in (
            ("other weights", self.weights, other.weights),
            ("other dialogues", self.dialogues, other.dialogues),
            ("other labels", self.labels, other.labels),
            ("other labels, types or streams", self.inputs, other.inputs),
        ):
            if own and theirs and own != theirs:
                return found or [what]  # the first cause, from which the later ones follow
        return found


def scoring_settings(config: Config) -> dict[str, Any]:
    """Those that decide figures. Where the data lies does not, as it has a digest."""
    flat = flatten(asdict(config))
    return {key: flat[key] for key in _SCORING_KEYS}


def dialogues_digest(dialogues: Iterable[Dialogue]) -> str:
    """Without labels and streams, so that a model of the text alone pairs with one that has them."""
    return digest_of(
        json.dumps([dialogue.id, dialogue.system, [(t.speaker, t.text) for t in dialogue.turns]]).encode()
        for dialogue in sorted(dialogues, key=lambda dialogue: dialogue.id)
    )


def labels_digest(dialogues: Iterable[Dialogue]) -> str:
    return digest_of(
        json.dumps([turn.emotion for turn in dialogue.turns]).encode()
        for dialogue in sorted(dialogues, key=lambda dialogue: dialogue.id)
    )


def digest_of(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]


def read_figures(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)).items())
    except (json.JSONDecodeError, AttributeError):
        raise UserError(f"{path} is damaged or not PAME's. Copy it again.") from None


def _figures_digest(figures: Mapping[str, Any]) -> str:
    return digest_of([json.dumps(figures, sort_keys=True).encode()])
