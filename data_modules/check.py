"""Reading a whole corpus, to count it and to list what is wrong with it."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from pame.data_modules.corpus import Corpus, Counts
from pame.data_modules.download import DownloadError
from pame.dialogue import SPLITS, Dialogue
from pame.errors import UserError
from pame.features.media import absence, describe, require_most, with_media

log = logging.getLogger(__name__)


@dataclass
class Report:
    splits: dict[str, Counts] = field(default_factory=dict)  # those that could be read
    problems: list[str] = field(default_factory=list)

    @property
    def readable(self) -> bool:
        return len(self.splits) == len(SPLITS)

    def to_json(self) -> dict[str, Any]:
        splits = {split: counts._asdict() for split, counts in self.splits.items()}
        return {"splits": splits, "problems": self.problems}


def check_corpus(corpus: Corpus) -> Report:
    report = Report()
    for split in SPLITS:
        try:
            dialogues = corpus.read(split)
        except UserError as error:
            # A fault in a folder's train split recurs in the others, whose labels come from it.
            if str(error) not in report.problems:
                report.problems.append(str(error))
            if isinstance(error, DownloadError):
                break
            continue
        if split == "train":
            log_labels(dialogues)
        counts = report.splits[split] = corpus.count(dialogues)
        if differences := corpus.differences(split, counts):
            report.problems.append(f"The {split} split has {differences}. Is this copy cut or edited?")
        if not counts.replies:
            report.problems.append(f"The {split} split has no replies. Add dialogues of two turns or more.")
        report.problems += _media_problems(split, dialogues)
    if report.readable:
        report.problems += corpus.problems()
    return report


def log_labels(train: list[Dialogue]) -> None:
    """Any word is a label, so this is where a misspelt one shows."""
    counts = Counter(turn.emotion for dialogue in train for turn in dialogue.turns if turn.emotion)
    log.info(
        "Labels in train: %s.", ", ".join(f"{label!r} {n:,}" for label, n in counts.most_common()) or "none"
    )


def _media_problems(split: str, dialogues: list[Dialogue]) -> list[str]:
    """Without decoding: `pame features` finds the corrupt ones."""
    try:
        require_most(dialogues)
    except UserError as error:
        return [f"The {split} split: {error}"]
    return [describe(*turn, cause) for turn in with_media(dialogues) if (cause := absence(turn[2].path))]
