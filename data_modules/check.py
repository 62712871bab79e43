"""Reading a whole corpus, to count it and to list what is wrong with it."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from pame.config import Config
from pame.data_modules.corpus import Corpus, Counts
from pame.data_modules.download import DownloadError
from pame.data_modules.selection import scored_replies, used_part
from pame.dialogue import SPLITS, Dialogue
from pame.errors import UserError

log = logging.getLogger(__name__)


@dataclass
class Report:
    splits: dict[str, Counts] = field(default_factory=dict)  # those that could be read
    problems: list[str] = field(default_factory=list)
    streams: dict[str, dict[str, int]] = field(default_factory=dict)  # by split: the turns that have each

    @property
    def readable(self) -> bool:
        return len(self.splits) == len(SPLITS)

    def to_json(self) -> dict[str, Any]:
        splits = {split: counts._asdict() for split, counts in self.splits.items()}
        return {"splits": splits, "problems": self.problems} | (
            {"streams": self.streams} if self.streams else {}
        )


def check_corpus(corpus: Corpus, config: Config | None = None) -> Report:
    """The counts are of what training and `evaluate` will use. The problems are the whole corpus's."""
    report, splits, config = Report(), {}, config or Config()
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
        splits[split] = dialogues
        if differences := corpus.differences(split, corpus.count(dialogues)):
            report.problems.append(f"The {split} split has {differences}. Is this copy cut or edited?")
        counts = report.splits[split] = _count(corpus, used_part(dialogues, split, config), config)
        if not (counts.replies or (counts.labelled and config.optim.reply_weight == 0)):
            report.problems.append(f"The {split} split has no replies. Add dialogues of two turns or more.")
    turns = (turn for dialogues in splits.values() for dialogue in dialogues for turn in dialogue.turns)
    if config.data.features or any(turn.media or turn.audio or turn.features for turn in turns):
        _check_streams(report, corpus, splits, config)
    if report.readable:
        report.problems += corpus.problems()
    report.problems = [*dict.fromkeys(report.problems)]  # a clip may be both seen and heard
    return report


def log_labels(train: list[Dialogue]) -> None:
    """Any word is a label, so this is where a misspelt one shows."""
    counts = Counter(turn.emotion for dialogue in train for turn in dialogue.turns if turn.emotion)
    log.info(
        "Labels in train: %s.", ", ".join(f"{label!r} {n:,}" for label, n in counts.most_common()) or "none"
    )


def _count(corpus: Corpus, dialogues: list[Dialogue], config: Config) -> Counts:
    replies = sum(len(scored_replies(corpus, dialogue, config.data)) for dialogue in dialogues)
    return corpus.count(dialogues)._replace(replies=replies)


def _check_streams(report: Report, corpus: Corpus, splits: dict[str, list[Dialogue]], config: Config) -> None:
    from pame.data_modules.check_streams import StreamChecker  # it imports torch, which text needs not

    checker = StreamChecker(corpus, config, report.problems)
    for split, dialogues in splits.items():
        used = {dialogue.id for dialogue in used_part(dialogues, split, config)}
        having = checker.check(split, dialogues)
        report.streams[split] = {name: sum(id in used for id, _ in having[name]) for name in having}
        for name in sorted(having.keys() - report.streams.get("train", having).keys()):
            report.problems.append(f"The {split} split has '{name}', which the train split does not give.")
