"""The model card, `model/README.md`: data, terms, settings and figures, from the files of the run."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from pame.config import Config, ModelConfig, file_layers, merge
from pame.data_modules.terms import credit_and_terms
from pame.dialogue import AUDIO, SPLITS, VISION
from pame.errors import UserError
from pame.evaluation.origin import METRICS, SETTINGS, UNRECORDED, Origin, scoring_settings
from pame.evaluation.report.evaluation import read_numbers
from pame.evaluation.report.table import Cell, Table, to_markdown
from pame.io.atomic import write_text
from pame.io.hub import is_hub_id
from pame.io.text import read_text
from pame.runs.metrics_csv import VALID_LOSS, MetricsCsv
from pame.runs.model_files import find_model
from pame.runs.run import Run, deciding_settings
from pame.runs.saved_model import read_manifest

NAME = "README.md"
MARK = "<!-- PAME rewrites this card. Delete this line to keep your edits. -->"
FIGURES = ("ppl", "dist1", "dist2", "emotion_accuracy", "emotion_weighted_f1", "emotion_macro_f1")
INTRODUCTION = """\
# A PAME model

Given a dialogue, it names the last speaker's emotion and MBTI type, and replies under the control of both.

```python
from pame import Responder

reply = Responder.load("THIS FOLDER, OR ITS HUB ID").reply([{"speaker": "Ana", "text": "I got the job!"}])
```

This is a research model, and no source of care or advice. The type is a weak guess from little text. Replies
can be wrong or offensive, and can repeat the training data. PAME's guard for a person at risk is not in these
weights: `Responder` adds it."""
LABELLER_INTRODUCTION = """\
# A PAME model

Given a dialogue, it names each turn's emotion and its speaker's MBTI type, from that turn and earlier ones.

```python
from pame import Responder

labels = Responder.load("THIS FOLDER, OR ITS HUB ID").label([{"speaker": "Ana", "text": "I got the job!"}])
```

This is a research model. An emotion is a guess at what its corpus would call the turn, and the type is a weak
guess from little text."""

log = logging.getLogger(__name__)


def write_card(run: Run) -> None:
    """A card is never worth a run, so a failure is a warning."""
    path = run.model / NAME
    if not (run.record.exists() and find_model(run.folder) == run.model):
        return
    try:
        while not path.exists() or MARK in read_text(path):
            stored = _stored(run)
            write_text(path, _card(run, merge(run.settings()), read_manifest(run.folder)[1], stored))
            if _stored(run) == stored:  # or training has saved meanwhile, and this covered its card
                return
    except (UserError, OSError) as error:
        log.warning("Warning: the model card is not up to date. %s", error)


def _card(run: Run, config: Config, manifest: Mapping[str, Any], stored: Mapping[str, Origin | None]) -> str:
    model, labels_only = ModelConfig(**manifest["settings"]), manifest["labels_only"]
    task = "text-classification" if labels_only else "text-generation"
    header = {"library_name": "pame", "pipeline_tag": task, "tags": ["dialogue", "empathy"]}
    base = (labels_only and model.emotion_encoder) or (not model.random_width and model.base)
    if base and is_hub_id(base):
        header["base_model"] = base
    settings = {
        key: value if key == "model.system_prompt" else _without_folders(value)
        for key, value in deciding_settings(config).items()
    }
    tables = [data_and_terms(manifest), _figures(run, config, stored)]
    return "\n\n".join(
        [
            f"---\n{yaml.safe_dump(header)}---",
            MARK,
            LABELLER_INTRODUCTION if labels_only else INTRODUCTION,
            to_markdown(tables, []).strip(),
            "## Settings\n\nOf the last stage of training. A path is cut to its last part.",
            # JSON keeps each value on its line, so none can close the block.
            "```yaml\n"
            + "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
            + "```\n",
        ]
    )


def data_and_terms(manifest: Mapping[str, Any]) -> Table:
    settings, senses = manifest["settings"], manifest["senses"]
    start = "random weights" if settings["random_width"] else _without_folders(settings["base"])
    verbs = {VISION: "sees pictures", AUDIO: "hears sound"}
    encoders = {name: _without_folders(recipe["encoder"]) for name, recipe in senses["recipes"].items()}
    streams = [
        f"It {verbs[name]} through {encoders[name]}, which is not in this folder."
        if name in verbs
        else f"It takes the features '{name}', of {width} numbers."
        for name, width in senses["widths"].items()
        if ModelConfig(**settings).takes(name)
    ]
    notes = [
        f"It began as {start}, and has {manifest['shape']['blocks']} blocks.",
        f"Emotions: {', '.join(manifest['labels']) or 'none'}.",
        *(streams or ["It reads text alone."]),
        "Its personality indicator is the trainer's own."
        if settings["indicator"]
        else "The terms of the data behind PAME's personality indicator are not confirmed.",
    ]
    if manifest["labels_only"]:
        notes.append("Its last training taught it to label turns, and not to reply.")
    if settings["lora_rank"]:
        notes.append(
            f"This folder holds adapters of rank {settings['lora_rank']}, and needs that base unchanged."
        )
    if manifest["habits"].get("intents"):
        notes.append(
            f"Intents: {', '.join(manifest['habits']['intents'])}. Unless the corpus gave them, its replies' "
            "intents and personas were model-labelled."
        )
    if settings.get("personality_history"):
        notes.append("speakers.json holds the training speakers' names, with counts of their hashed words.")
    rows = [[*map(Cell, credit_and_terms(entry))] for entry in manifest["corpora"]]
    encoder = manifest["emotion_encoder"] and manifest["emotion_encoder"]["origin"]
    for origin, name, role in (
        (encoder, _without_folders(settings["emotion_encoder"]), "The emotion encoder"),
        (manifest["backbone"], start, "The base model"),
    ):
        if origin:
            terms = (
                f"Its card states the licence {origin['license']}."
                if origin["license"]
                else "See its publisher's."
            )
            rows.insert(0, [*map(Cell, (name, role, terms))])
    caption = (
        "In the order of training. The terms of each corpus, and of the base model, bear on the weights."
    )
    return Table("Data and terms", caption, ["Corpus", "Credit", "Terms"], rows, notes)


def _figures(run: Run, config: Config, stored: Mapping[str, Origin | None]) -> Table:
    scored = dict(_validated(run, config))
    notes = [] if stored else ["Evaluating the run adds the figures of a whole split."]
    for split, origin in stored.items():
        if origin is None:
            notes.append(
                f"The stored {split} figures are not these weights'. Evaluating the run renews them."
            )
            continue
        scored[_scored_on(run.folder / split, config)] = read_numbers(run.folder / split / METRICS)
        if origin.weights is None:
            notes.append(f"The {split} figures are unchecked. {UNRECORDED}")
    keys = [key for key in FIGURES if any(key in found for found in scored.values())]
    rows = [
        [Cell(name), *(Cell(f"{found[key]:.2f}" if key in found else "") for key in keys)]
        for name, found in scored.items()
    ]
    caption = (
        "Perplexity is by subword, with the predicted emotion. It does not compare with other papers'."
        if "ppl" in keys
        else "Each emotion is predicted from its turn and earlier ones. Many papers also use later ones."
    )
    return Table("Figures", caption, ["Scored on", *keys], rows, notes)


def _validated(run: Run, config: Config) -> Iterator[tuple[str, Mapping[str, float]]]:
    if validations := [row for row in MetricsCsv(run.metrics).rows() if VALID_LOSS in row]:
        best = min(validations, key=lambda row: row[VALID_LOSS])
        name = f"{_without_folders(config.data.name)}, validation at step {best['step']:.0f}"
        yield name, {key.removeprefix("valid_"): value for key, value in best.items()}


def _scored_on(folder: Path, config: Config) -> str:
    used, own = merge(file_layers(str(folder / SETTINGS))), scoring_settings(config)
    changes = [f"{key}={value}" for key, value in scoring_settings(used).items() if value != own[key]]
    return ", ".join([_without_folders(used.data.name), folder.name, *changes])


def _stored(run: Run) -> dict[str, Origin | None]:
    """By split. None where its figures are not these weights', or are damaged."""
    stored: dict[str, Origin | None] = {}
    for split in (split for split in SPLITS if (run.folder / split / METRICS).exists()):
        stored[split] = None
        with suppress(UserError):
            if not (origin := Origin.of(run.folder / split / METRICS)).is_stale(run.folder):
                stored[split] = origin
    return stored


def _without_folders(value: Any) -> Any:
    """A card is published, and the trainer's folders should not be."""
    if isinstance(value, list):
        return [*map(_without_folders, value)]
    return Path(value).name if isinstance(value, str) and "/" in value and not is_hub_id(value) else value
