"""`metrics.csv`, which keeps its rows when a run resumes. Lightning's own logger starts it afresh."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from pame.files.atomic import replacing
from pame.training.module import VALID_FIGURES, VALID_LOSS

COLUMNS = ["step", "epoch", "loss", "reply_loss", "emotion_loss", "lr", VALID_LOSS]
COLUMNS += [f"valid_{name}" for name in VALID_FIGURES]


class MetricsCsv(Logger):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    @property
    def name(self) -> str:
        return "metrics"

    @property
    def version(self) -> str:
        return ""

    def start_after(self, step: int) -> None:
        """Drop the rows after `step`, which the run is about to take again."""
        lines = self.path.read_text().splitlines(keepends=True)[1:] if self.path.exists() else []
        kept = [line for line in lines if line.endswith("\n") and int(line.split(",")[0]) <= step]
        with replacing(self.path) as partial:
            partial.write_text("".join([",".join(COLUMNS) + "\n", *kept]))

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # Lightning counts from zero. Here `step` and `epoch` say how many have been begun.
        row = {name: f"{value:.7g}" for name, value in metrics.items()}
        row |= {"step": str((step or 0) + 1), "epoch": str(int(metrics["epoch"]) + 1)}
        with self.path.open("a", newline="") as file:
            csv.DictWriter(file, COLUMNS, lineterminator="\n").writerow(row)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The run's config.yaml has them."""
