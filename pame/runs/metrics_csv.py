"""`metrics.csv`, which keeps its rows when a run resumes. Lightning's own logger starts it afresh."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pame.errors import UserError
from pame.io.atomic import write_text, writing
from pame.io.text import read_text

VALID_LOSS = "valid_loss"


@dataclass
class MetricsCsv:
    path: Path
    figures: Sequence[str] = ()  # a figure of another name gets a column when it is first logged

    def __post_init__(self) -> None:
        self.columns = ["step", "epoch", *self.figures]

    def rows(self, last_step: float = math.inf) -> list[dict[str, float]]:
        header, *lines = (read_text(self.path) if self.path.exists() else "").strip().split("\n")
        try:
            names, known = next(csv.reader([header])), len(self.columns)
            if header and [name.lower() for name in names[:known]] != [name.lower() for name in self.columns]:
                raise ValueError
            self.columns += names[known:]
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
        self._write(kept)
        return kept

    def append(self, row: Mapping[str, float]) -> None:
        if new := [name for name in row if name not in self.columns]:
            earlier = self.rows()
            self.columns += new
            self._write(earlier)
        with writing(self.path), self.path.open("a") as file:
            file.write(self._line(row))

    def _write(self, rows: Sequence[Mapping[str, float]]) -> None:
        csv.writer(header := io.StringIO(), lineterminator="\n").writerow(self.columns)
        write_text(self.path, header.getvalue() + "".join(map(self._line, rows)))

    def _line(self, row: Mapping[str, float]) -> str:
        cells = {name: f"{value:z.7g}" for name, value in row.items()} | {"step": str(int(row["step"]))}
        return ",".join(cells.get(name, "") for name in self.columns) + "\n"
