"""Figures that others published, from a table that the user typed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pame.errors import UserError
from pame.evaluation.report.figures import FIGURES
from pame.io.dialogue_table import refuse_workbook
from pame.io.table import fold_name, read_table
from pame.io.text import clean_text

_EXAMPLE = "A header such as system,source,ppl,dist2 is followed by a row for each system."
_KEYS = {
    fold_name(name): key
    for key, figure in FIGURES.items()
    for name in (key, figure.title, figure.heading, figure.title.replace("-", ""))
} | {"bert_score": "bertscore"}
# Not 1,234, which could have either kind of comma.
_NUMBER = r"(-?(?:\d+(?:\.\d+|,\d{1,2}|,\d{4,})?|0,\d+|\.\d+)(?:[eE][-+]?\d+)?)\s*%?"
_FIGURE = re.compile(rf"{_NUMBER}(?:\s*(?:±|\+/?-)\s*{_NUMBER})?", re.ASCII)
_NOT_GIVEN = re.compile(r"[-\u2013\u2014]*|n/?a|nan", re.IGNORECASE)


@dataclass(frozen=True)
class Cited:
    system: str
    source: str
    figures: Mapping[str, str]  # with the digits that were published


def read_cited(path: Path) -> list[Cited]:
    refuse_workbook(path)
    found = []
    for row in read_table(path, ("system", "source"), optional=[*_KEYS], cure=_EXAMPLE):
        system, source = (clean_text(row.cells[column]) for column in ("system", "source"))
        if not (system and source):
            raise UserError(f"{row.where}: a cited row needs both its system and its source. Fill them in.")
        columns = [column for column in row.cells if column in _KEYS]
        if not columns:
            raise UserError(f"{path}: no column is a figure. Name some of: {', '.join(FIGURES)}.")
        if len({_KEYS[column] for column in columns}) < len(columns):
            raise UserError(f"{path}: two of {', '.join(columns)} are the same figure. Delete one.")
        figures = {
            _KEYS[column]: _figure(row.where, column, cell)
            for column in columns
            if not _NOT_GIVEN.fullmatch(cell := clean_text(row.cells[column]))
        }
        found.append(Cited(system, source, figures))
    if not found:
        raise UserError(f"{path} has no rows. {_EXAMPLE}")
    return found


def _figure(where: str, column: str, cell: str) -> str:
    if not (match := _FIGURE.fullmatch(cell)):
        raise UserError(
            f"{where}: {column} is {cell[:40]!r}. Write it like 1234.5 or 12.3 ± 0.4, or leave it empty."
        )
    return " ± ".join(number.replace(",", ".") for number in match.groups() if number)
