"""A run's losses, from its `metrics.csv`."""

import csv
from pathlib import Path

from pame.errors import UserError
from pame.io.text import read_text

Curves = dict[str, list[tuple[float, float]]]  # for each column, its steps and values

LOSSES = {"reply_loss": "Reply loss", "emotion_loss": "Emotion loss"}


def read_curves(path: Path) -> Curves:
    # What follows the last line end is a row that is being written, or was cut short.
    rows = list(csv.DictReader(read_text(path).split("\n")[:-1]))
    columns = [*LOSSES, *(f"valid_{loss}" for loss in LOSSES)]
    try:
        curves = {
            name: [(float(row["step"]), float(row[name])) for row in rows if row[name]] for name in columns
        }
    except (KeyError, ValueError):
        raise UserError(
            f"{path} has another header, separator or decimal mark than PAME wrote. "
            "Save it with commas between cells and points in numbers."
        ) from None
    # A loss with nothing to score is recorded as 0.
    return {name: points if any(value for _, value in points) else [] for name, points in curves.items()}
