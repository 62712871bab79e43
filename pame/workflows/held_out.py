"""Keeping a run's training dialogues out of its figures, where the split is drawn and so can shift."""

import hashlib
from collections.abc import Sequence

from pame.data_modules.corpus import Corpus
from pame.dialogue import SPLITS, Dialogue
from pame.errors import UserError
from pame.files.atomic import write_text
from pame.files.text import read_text
from pame.training.run import Run


def record_training(run: Run, corpus: Corpus) -> None:
    """A dialogue that the corpus repeats in another split is left out: it has not moved there."""
    if corpus.split_is_drawn:
        train, valid, test = ({_digest(dialogue) for dialogue in corpus.read(split)} for split in SPLITS)
        earlier = _recorded(run)  # a continued run may have begun on another version of the file
        write_text(run.trained_on, "".join(f"{line}\n" for line in sorted(earlier | train - valid - test)))


def require_held_out(run: Run, split: str, dialogues: Sequence[Dialogue]) -> None:
    trained_on = _recorded(run) if split != "train" else set()
    if seen := [dialogue.id for dialogue in dialogues if _digest(dialogue) in trained_on]:
        raise UserError(
            f"{len(seen):,} of the {len(dialogues):,} {split} dialogues, such as {seen[0]}, were in the "
            f"training split of {run.folder}. Restore the corpus and its split settings, or train again."
        )


def _recorded(run: Run) -> set[str]:
    return set(read_text(run.trained_on).split()) if run.trained_on.exists() else set()


def _digest(dialogue: Dialogue) -> str:
    """Of the text, since an id may be a line's number."""
    text = "\n".join(turn.text for turn in dialogue.turns)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
