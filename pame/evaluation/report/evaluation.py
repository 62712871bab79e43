"""What one `pame evaluate` or `pame baseline` left in a folder, or another system's replies."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pame.errors import UserError
from pame.evaluation import ledger
from pame.evaluation.ledger import Ledger
from pame.evaluation.metrics import label_measures, loss_measures, text_measures
from pame.evaluation.origin import METRICS, Origin, read_figures
from pame.evaluation.report.resampling import Measure
from pame.io.replies import SystemReply, read_replies


@dataclass
class Evaluation:
    path: Path
    recorded: dict[str, float] = field(default_factory=dict)  # from metrics.json
    replies: list[SystemReply] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)
    origin: Origin = field(default_factory=Origin)

    @staticmethod
    def load(folder: Path) -> "Evaluation":
        evaluation = Evaluation(
            folder,
            read_numbers(folder / METRICS),
            read_replies(folder / "replies.jsonl") if (folder / "replies.jsonl").exists() else [],
            Ledger.load(folder) if (folder / ledger.NAME).exists() else Ledger(),
            Origin.of(folder / METRICS),
        )
        evaluation._require_agreement()
        return evaluation

    @cached_property
    def measures(self) -> dict[str, Measure]:
        losses, labels = self.ledger.replies, self.ledger.labels
        measures = loss_measures(losses) | label_measures(labels) | text_measures(self.replies)
        return {key: replace(measure, data=self.origin.dialogues) for key, measure in measures.items()}

    @property
    def reply_count(self) -> int:
        return len(self.replies) or int(self.recorded.get("replies", 0))

    @property
    def label_count(self) -> int:
        return len(self.ledger.labels) or int(self.recorded.get("labelled", 0))

    @property
    def is_majority_class(self) -> bool:
        """A model's labels come with a loss."""
        return bool(self.ledger.labels) and not self.replies and "emotion_loss" not in self.recorded

    def value(self, key: str) -> float | None:
        return self.measures[key].value if key in self.measures else self.recorded.get(key)

    def _require_agreement(self) -> None:
        """An evaluation that was cut short, or made by an earlier PAME, replaces only some of the files."""
        found = {key: measure.value for key, measure in self.measures.items()} | {"replies": self.reply_count}
        for key, value in found.items():
            recorded = self.recorded.get(key, value)
            if math.isfinite(recorded) and not math.isclose(value, recorded, rel_tol=1e-3, abs_tol=1e-4):
                raise UserError(
                    f"{self.path / METRICS} has {key} {recorded:g}, but the files beside it give {value:g}, "
                    "so they are not from one evaluation. Evaluate the run again."
                )


def read_numbers(path: Path) -> dict[str, float]:
    return {key: value for key, value in read_figures(path).items() if isinstance(value, int | float)}
