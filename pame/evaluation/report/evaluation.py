"""What one `pame evaluate` or `pame baseline` left in a folder, or another system's replies."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pame.errors import UserError
from pame.evaluation import ledger
from pame.evaluation.ledger import Ledger
from pame.evaluation.metrics import distinct_figures, label_measures, loss_measures, text_measures, values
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
    turns: str | None = None  # a digest of the dialogues that the replies answer, if that is known
    rated: dict[str, Measure] = field(default_factory=dict, init=False)  # by a model that read the replies

    @staticmethod
    def load(folder: Path) -> "Evaluation":
        evaluation = Evaluation(
            folder,
            read_numbers(folder / METRICS),
            read_replies(folder / "replies.jsonl") if (folder / "replies.jsonl").exists() else [],
            Ledger.load(folder) if (folder / ledger.NAME).exists() else Ledger(),
            origin := Origin.of(folder / METRICS),
            origin.dialogues,
        )
        evaluation._require_agreement()
        return evaluation

    @property
    def measures(self) -> dict[str, Measure]:
        rated = {key: replace(measure, data=self.turns) for key, measure in self.rated.items()}
        return self._of_ledger | self._of_text | rated

    @cached_property
    def _of_ledger(self) -> dict[str, Measure]:
        measures = loss_measures(self.ledger.replies) | label_measures(self.ledger.labels)
        return {key: replace(measure, data=self.origin.dialogues) for key, measure in measures.items()}

    @cached_property
    def _of_text(self) -> dict[str, Measure]:
        return {
            key: replace(measure, data=self.turns) for key, measure in text_measures(self.replies).items()
        }

    @property
    def scored(self) -> dict[str, int]:
        """How many replies and labels its recorded figures are of."""
        return {
            "replies": len(self.ledger.replies) or int(self.recorded.get("replies", 0)),
            "labels": len(self.ledger.labels) or int(self.recorded.get("labelled", 0)),
        }

    @property
    def is_majority_class(self) -> bool:
        """A model's labels come with a loss."""
        is_baseline = self.origin.base or not (self.replies or "emotion_loss" in self.recorded)
        return bool(self.ledger.labels and is_baseline)

    def value(self, key: str) -> float | None:
        return self.measures[key].value if key in self.measures else self.recorded.get(key)

    def _require_agreement(self) -> None:
        """An evaluation that was cut short, or made by an earlier PAME, replaces only some of the files."""
        found = values(self._of_ledger)
        if self.replies:
            found |= distinct_figures([reply.verbatim for reply in self.replies])
            found["replies"] = len(self.replies)
        for key, value in found.items():
            if value is None or (recorded := self.recorded.get(key)) is None:
                continue
            if math.isfinite(recorded) and not math.isclose(value, recorded, rel_tol=1e-3, abs_tol=1e-4):
                raise UserError(
                    f"{self.path / METRICS} has {key} {recorded:g}, but the files beside it give {value:g}, "
                    "so they are not from one evaluation. Evaluate the run again."
                )


def read_numbers(path: Path) -> dict[str, float]:
    return {key: value for key, value in read_figures(path).items() if isinstance(value, int | float)}
