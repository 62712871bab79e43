"""`metrics.csv`, which keeps its rows when a run resumes. Lightning's own logger starts it afresh."""

import csv
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pame.errors import UserError
from pame.io.atomic import write_text
from pame.io.text import read_text


@dataclass(frozen=True)
class MetricsCsv:
    path: Path
    figures: Sequence[str]

    @property
    def columns(self) -> list[str]:
        return ["step", "epoch", *self.figures]

    def rows(self, last_step: float = math.inf) -> list[dict[str, float]]:
        header, *lines = (read_text(self.path) if self.path.exists() else "").strip().split("\n")
        try:
            if header and next(csv.reader([header.lower()])) != self.columns:
                raise ValueError
            # A kill may have cut the last row short, even within its step's number.
            rows = [cells for cells in csv.reader(lines) if len(cells) > 1 and cells[0]]
            return [
                {name: float(cell) for name, cell in zip(self.columns, cells, strict=False) if cell}
                for cells in rows
                if float(cells[0]) <= last_step
            ]
        except ValueError:
            raise UserError(
                f"{self.path} has another header, separator or decimal mark than PAME wrote. Save it with "
                "commas between cells and points in numbers, or move it away to go on without its rows."
            ) from None

    def start_after(self, step: int) -> list[dict[str, float]]:
        """Drop the rows after `step`, which the run is about to take again, and return the others."""
        kept = self.rows(step)
        write_text(self.path, ",".join(self.columns) + "\n" + "".join(map(self._line, kept)))
        return kept

    def append(self, row: Mapping[str, float]) -> None:
        with self.path.open("a") as file:
            file.write(self._line(row))

    def _line(self, row: Mapping[str, float]) -> str:
        cells = {name: f"{value:.7g}" for name, value in row.items()} | {"step": str(int(row["step"]))}
        return ",".join(cells.get(name, "") for name in self.columns) + "\n"
