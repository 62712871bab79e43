"""From a table of users to a saved indicator and its held-out figures."""

import logging
from dataclasses import dataclass
from pathlib import Path

from pame.errors import UserError
from pame.personality.fitting import fit
from pame.personality.measuring import LENGTHS, Figures, measure
from pame.personality.users import halves, read_users, splits

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    weights: str
    masked: bool
    seed: int
    training_users: int
    held_out_users: int
    held_out: list[Figures]


def train(
    table: Path,
    out: Path,
    *,
    seed: int = 0,
    masked: bool = True,
    overwrite: bool = False,
    half: int | None = None,
) -> Report:
    """Fit on four fifths of the users, measure on the rest, and save the weights that were measured.

    With `half`, 1 or 2, the users are only that half of the table's.
    """
    if out.is_dir():
        raise UserError(f"{out} is a folder. Give --out a file, such as {out / 'indicator.safetensors'}.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} exists. Choose another --out, or replace it with --overwrite.")
    users = read_users(table, masked)
    training, held_out = splits(halves(users, seed)[half - 1] if half else users, seed)[0]
    log.info("Training on %d users, with %d held out.", len(training), len(held_out))
    try:
        indicator = fit(training, seed, masked)
        figures = [measure(indicator, held_out, length) for length in LENGTHS]
    except UserError as error:
        raise UserError(f"{table}: {error}") from None
    indicator.save(out)
    log.info("Saved %s. Train the model with it by setting model.indicator=%s", out, out)
    return Report(str(out), masked, seed, len(training), len(held_out), figures)
