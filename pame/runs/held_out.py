"""Keeping a run's training dialogues out of its figures, where the split is drawn and so can shift."""

import logging
from collections.abc import Sequence

from pame.data_modules.corpus import Corpus
from pame.dialogue import SPLITS, Dialogue
from pame.errors import UserError
from pame.io.atomic import write_text
from pame.io.text import read_text
from pame.runs.run import Run

log = logging.getLogger(__name__)


def record_training(run: Run, corpus: Corpus, init_from: str | None) -> None:
    """Note what the run and its parent train on."""
    digests = _recorded(run)  # a continued run may have begun on another version of the file
    if init_from:
        digests |= _recorded(Run.holding(init_from))
    if corpus.split_is_drawn:
        train, valid, test = ({dialogue.digest for dialogue in corpus.read(split)} for split in SPLITS)
        if moved := digests & (valid | test):
            log.warning(
                "Warning: %d held-out dialogues were trained on before, so `evaluate` will refuse them.",
                len(moved),
            )
        digests |= train - valid - test  # one that the corpus repeats in another split has not moved there
    if digests:
        write_text(run.trained_on, "".join(f"{digest}\n" for digest in sorted(digests)))


def require_held_out(run: Run, split: str, dialogues: Sequence[Dialogue]) -> None:
    trained_on = _recorded(run) if split != "train" else set()
    if seen := [dialogue.id for dialogue in dialogues if dialogue.digest in trained_on]:
        raise UserError(
            f"{len(seen):,} of the {len(dialogues):,} {split} dialogues, such as {seen[0]}, were in the "
            f"training split of {run.folder} or of its parent. Restore the corpus and its split settings, "
            "or train again from a model that has not seen them."
        )


def _recorded(run: Run) -> set[str]:
    return set(read_text(run.trained_on).split()) if run.trained_on.exists() else set()
