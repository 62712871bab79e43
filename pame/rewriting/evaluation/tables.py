"""The tables: the metrics, their paired tests, and the same by the source's category of act."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pame.evaluation.report.cells import change_cell, value_cell
from pame.evaluation.report.resampling import Estimate, Measure, change, estimate
from pame.evaluation.report.table import Cell, Table
from pame.io.text import clean_text
from pame.rewriting.evaluation.ratings import GEOMETRIC, Ratings
from pame.rewriting.evaluation.systems import System
from pame.sentence_models.acts import CATEGORIES, CATEGORY

METRICS = {
    "delta_empathy": "ΔEmp",
    "accuracy": "Acc",
    "bertscore": "BERTScore",
    "bleurt": "BLEURT",
    "act_accuracy": "DA-Acc",
    "meaning": "Meaning",
    "delta_length": "ΔLength",
    "delta_words": "ΔWords",
    "perplexity": "PPL",
    GEOMETRIC: "PPL, geometric",
}
BY_CATEGORY = ("delta_empathy", "accuracy", "act_accuracy", "bertscore", "bleurt")
CONTRASTS = (  # the paper's claims
    ("target", "pairwise"),
    *((f"da-{shots}-{how}", shots) for shots in ("pairwise", "target") for how in ("implicit", "explicit")),
    *((f"da-{shots}-explicit", f"da-{shots}-implicit") for shots in ("pairwise", "target")),
)
MISSING = Cell("missing")


@dataclass
class Results:
    systems: Sequence[System]
    ratings: Ratings

    @property
    def names(self) -> list[str]:
        return [system.name for system in self.systems]

    @cached_property
    def _units(self) -> np.ndarray:
        """Sentences of one conversation are not independent, so they are resampled together."""
        keys = [
            f"c{row.conversation}" if row.conversation else str(n)
            for n, row in enumerate(self.systems[0].rows)
        ]
        return np.unique(keys, return_inverse=True)[1]

    def _measure(self, name: str, metric: str) -> Measure:
        values = self.ratings.values[metric][self.names.index(name)]
        parts = np.stack([np.bincount(self._units, values), np.bincount(self._units)], axis=1, dtype=float)
        finish = np.exp if metric == GEOMETRIC else np.asarray
        return Measure({}, parts.sum(0), parts, lambda totals: finish(totals[..., 0] / totals[..., 1]))

    def value(self, name: str, metric: str) -> Estimate | None:
        return estimate([self._measure(name, metric)]) if metric in self.ratings.values else None

    def change(self, name: str, other: str, metric: str) -> Estimate | None:
        if metric not in self.ratings.values:
            return None
        return change([self._measure(name, metric)], [self._measure(other, metric)])

    @cached_property
    def categories(self) -> dict[str, np.ndarray]:
        """For each that occurs, which sources are of it."""
        of_sources = np.array([CATEGORY[act] for acts in self.ratings.acts[:1] for act in acts])
        return {name: of_sources == name for name in CATEGORIES if name in of_sources.tolist()}

    def by_category(self, metric: str) -> np.ndarray:
        """[system, category]."""
        values = self.ratings.values[metric]
        return np.stack([values[:, mask].mean(1) for mask in self.categories.values()], 1)

    @property
    def category_metrics(self) -> list[str]:
        return [metric for metric in BY_CATEGORY if metric in self.ratings.values and self.categories]

    def pairs(self, reference: str) -> list[tuple[str, str]]:
        claims = [pair for pair in CONTRASTS if set(pair) <= set(self.names)]
        return list(
            dict.fromkeys([*((name, reference) for name in self.names if name != reference), *claims])
        )

    def tables(self, reference: str) -> list[Table]:
        rows, changes = [], []
        for name in self.names:
            values = (self.value(name, metric) for metric in METRICS)
            rows.append([Cell(name), *(value_cell(value) if value else MISSING for value in values)])
        for name, other in self.pairs(reference):
            found = (self.change(name, other, metric) for metric in METRICS)
            changes.append([Cell(f"{name} less {other}"), *(change_cell(c) if c else MISSING for c in found)])
        units = self._units.max() + 1
        over = f"{units:,} conversations" if units < len(self._units) else "sentences"
        caption = f"Means over {len(self._units):,} sentences, with 95% intervals from resampling {over}."
        caption += " ΔLength counts spaces, as the paper did, and ΔWords counts words."
        models = [f"{what}: {name}." for what, name in self.ratings.models.items()]
        tables = [
            Table("Rewrites", caption, ["", *METRICS.values()], rows, [" ".join(models)] if models else [])
        ]
        if changes:
            caption = "Paired permutation tests, not corrected for their number. Bold is p < 0.05."
            tables.append(Table("Differences", caption, ["", *METRICS.values()], changes))
        header = ["", *(f"{category} ({mask.sum()})" for category, mask in self.categories.items())]
        for metric in self.category_metrics:
            means = zip(self.names, self.by_category(metric), strict=True)
            rows = [[Cell(name), *(Cell(f"{mean:z.2f}") for mean in row)] for name, row in means]
            tables.append(
                Table(f"{METRICS[metric]} by category", "Of the source's act, with its count.", header, rows)
            )
        return tables

    def notes(self) -> list[str]:
        notes = [f"{what} is missing. {why}" for what, why in self.ratings.missing.items()]
        for system in self.systems:
            if counts := [f"{count:,} {what}" for what, count in _irregular(system).items() if count]:
                notes.append(f"{system.name}: {', '.join(counts)}.")
        return notes

    def to_json(self, reference: str) -> dict[str, Any]:
        def plain(found: Estimate | None) -> dict[str, Any] | None:
            return (
                {key: value for key, value in asdict(found).items() if value is not None} if found else None
            )

        return {
            "sentences": len(self._units),
            "models": self.ratings.models,
            "missing": self.ratings.missing,
            "systems": {name: {m: plain(self.value(name, m)) for m in METRICS} for name in self.names},
            "differences": [
                {"system": name, "less": other} | {m: plain(self.change(name, other, m)) for m in METRICS}
                for name, other in self.pairs(reference)
            ],
            "by_category": {
                metric: {
                    name: dict(zip(self.categories, row, strict=True))
                    for name, row in zip(self.names, self.by_category(metric).tolist(), strict=True)
                }
                for metric in self.category_metrics
            },
        }


def _irregular(system: System) -> dict[str, int]:
    rows = system.rows
    return {
        "equal to the source": sum(clean_text(row.rewrite) == clean_text(row.text) for row in rows),
        "cut off": sum(row.status == "cut_off" for row in rows),
        "without a rewrite, scored as the source": sum(not row.rewrite.strip() for row in rows),
    }
