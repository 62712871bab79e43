"""Files of rewrites, each matched with the first file's sources."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pame.errors import UserError
from pame.io.text import clean_text
from pame.rewriting.methods import METHODS
from pame.rewriting.sources import Source, read_pairs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class System:
    name: str
    rows: Sequence[Source]

    @property
    def written(self) -> list[str]:
        """Where there is no rewrite, the user is left with the source, so that is what counts."""
        return [row.rewrite if row.rewrite.strip() else row.text for row in self.rows]


def read_systems(paths: Sequence[Path]) -> list[System]:
    """Files that are named after the methods come in the paper's order, if the first of all is one."""
    paths = list(dict.fromkeys(paths))
    if paths[0].stem in METHODS and len({path.parent for path in paths}) == 1:
        order = list(METHODS)
        paths.sort(key=lambda path: order.index(path.stem) if path.stem in order else len(order))
    files = [_keyed(read_pairs(path)) for path in paths]
    for path, rows in zip(paths[1:], files[1:], strict=True):
        if odd := [row for key, row in (files[0] | rows).items() if key not in rows or key not in files[0]]:
            raise UserError(
                f"{paths[0]} and {path} rewrite different sentences: only one has that of {odd[0].where}. "
                "Give files with the same sources and ids, or evaluate each alone."
            )
    distinct = len({path.stem for path in paths}) == len(paths)
    return [
        System(path.stem if distinct else str(path), [rows[key] for key in files[0]])
        for path, rows in zip(paths, files, strict=True)
    ]


def _keyed(rows: Sequence[Source]) -> dict[tuple[str, str, int], Source]:
    """By id, source and how often those two came before."""
    keyed, seen = {}, dict[tuple[str, str], int]()
    for row in rows:
        if not (text := clean_text(row.text)) and row.status == "failed":
            log.warning("%s: left out, as it has no source.", row.where)
            continue
        if not text:
            raise UserError(f"{row.where}: the source is empty. Fill it in, or delete the row.")
        seen[row.id, text] = seen.get((row.id, text), 0) + 1
        keyed[row.id, text, seen[row.id, text]] = row
    if not keyed:
        raise UserError(f"{rows[0].where}: no row of this file has a source.")
    return keyed
