"""Whether a model uses a signal: each run with that signal shuffled, against the same run unshuffled."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from pame.config import flatten
from pame.evaluation.origin import PRECISION, SETTINGS
from pame.evaluation.report.cells import LEVEL, change_cell, signed
from pame.evaluation.report.changes import change_in, unpaired
from pame.evaluation.report.evaluation import Evaluation
from pame.evaluation.report.figures import FIGURES, headings
from pame.evaluation.report.rows import Row
from pame.evaluation.report.table import Cell, Table
from pame.io.text import read_text

# What a control is judged by. Sampled replies are too noisy.
_COSTS = {"ppl": "perplexity", "emotion_accuracy": "emotion accuracy", "emotion_weighted_f1": "weighted F1"}


def controls_table(rows: Sequence[Row], keys: Sequence[str]) -> Table:
    controls = [(row.name, signal, *pair) for row in rows for signal, pair in row.controls.items()]
    keys = [key for key in keys if any(plain.values(key) for *_, plain in controls)]
    lines, findings = [], []
    for name, signal, shuffled, plain in controls:
        cells = [
            change_cell(found)
            if (found := change_in(shuffled, plain, key))
            else unpaired(shuffled, plain, key)
            for key in keys
        ]
        lines.append([Cell(f"{name}, {signal}"), *cells])
        findings.append(f"{name}: {_verdict(signal, shuffled, plain)}")
    caption = (
        "Each run with one signal shuffled between turns, less the same run unshuffled, paired by dialogue, "
        "on all its replies as they were written. A model that uses the signal gets worse."
    )
    return Table("Shuffled controls", caption, ["Run, signal", *headings(keys)], lines, findings)


def personality_findings(rows: Sequence[Row]) -> list[str]:
    """For each run, whether personality matters to it, or the command that would tell."""
    findings = []
    for row in (row for row in rows if row.runs and any(reply.personality for reply in row.replies)):
        trained = _settings(row.runs[0] / "config.yaml")
        if "personality" in row.controls:
            finding = _verdict("personality", *row.controls["personality"])
        elif trained.get("model.personality") is False:
            finding = "It was trained without personality."
        else:
            seeds = " for each seed" * (len(row.seeds) > 1)
            command = _shuffling_command(row.seeds[0], trained)
            finding = f"Whether personality matters is untested. To tell, run this{seeds}: {command}"
        findings.append(f"{row.name}: {finding}")
    return findings


def _shuffling_command(plain: Evaluation, trained: Mapping[str, Any]) -> str:
    """With the settings that the plain evaluation was given, as a control may differ in nothing else."""
    usual = {**trained, PRECISION: "32-true"}
    given = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in _settings(plain.path / SETTINGS).items()
        if usual.get(key, value) != value and (key == PRECISION or not key.startswith("trainer."))
    ]
    run, split = str(plain.path.parent), plain.path.name
    return shlex.join(["pame", "evaluate", run, "--split", split, "--shuffle", "personality", *given])


def _settings(path: Path) -> dict[str, Any]:
    """They only improve a hint, so a run may lack them."""
    try:
        stored = yaml.safe_load(read_text(path)) if path.is_file() else None
    except yaml.YAMLError:
        return {}
    return flatten(stored) if isinstance(stored, dict) else {}


def _verdict(signal: str, shuffled: Row, plain: Row) -> str:
    moves, costs = [], []
    for key, name in _COSTS.items():
        if (found := change_in(shuffled, plain, key)) and found.p is not None:
            moves.append("{} by {} {}".format(name, *signed(found)))
            if found.p < LEVEL and found.value * FIGURES[key].better < 0:
                costs.append(name)
    if not moves:
        return (
            f"Shuffling {signal} cannot be tested. That takes enough dialogues, scored alike, with ledgers."
        )
    verdict = (
        f"has a measurable cost in {_listed(costs)}, so the model uses it"
        if costs
        else "costs nothing measurable, so there is no evidence that the model uses it"
    )
    return f"Shuffling {signal} {verdict}. It moves {_listed(moves)}."


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
