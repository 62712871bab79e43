"""What has been scored so far, and its figures. Validation and `evaluate` both keep one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from pame.encoding.tokens import NONE
from pame.encoding.tree import Branch
from pame.evaluation.ledger import LabelEntry, Ledger, ReplyEntry
from pame.evaluation.metrics import Figures, label_measures, loss_figures, values
from pame.inference.answering import Answering
from pame.inference.reply import Reply
from pame.model.network import emotion_losses


@dataclass
class Tally:
    ledger: Ledger = field(default_factory=Ledger)
    emotion_losses: list[float] = field(default_factory=list)
    replies: list[tuple[Branch, Reply]] = field(default_factory=list)

    def score(self, answering: Answering) -> None:
        batch, logits, names = answering.batch, answering.emotion_logits, answering.bundle.network.labels
        for branch, losses in zip(
            batch.branches, answering.losses([branch.reference for branch in batch.branches]), strict=True
        ):
            entry = ReplyEntry.of(branch.dialogue, branch.answers + 1, losses.sum().item(), len(losses))
            self.ledger.replies.append(entry)
        if not names:
            return
        self.emotion_losses += emotion_losses(logits, batch.label).tolist()
        labels = zip(batch.places, batch.label.tolist(), logits.argmax(1).tolist(), strict=True)
        self.ledger.labels += [
            LabelEntry(f"{dialogue}:{index}", dialogue, names[gold], names[predicted])
            for (dialogue, index), gold, predicted in labels
            if gold != NONE
        ]

    @staticmethod
    def join(parts: Iterable["Tally"]) -> "Tally":
        whole = Tally()
        for part in parts:
            whole.ledger.replies += part.ledger.replies
            whole.ledger.labels += part.ledger.labels
            whole.emotion_losses += part.emotion_losses
            whole.replies += part.replies
        return whole

    def figures(self) -> Figures:
        figures = loss_figures(self.ledger.replies) | {"labelled": len(labels := self.ledger.labels)}
        if not labels:
            return figures | dict.fromkeys(["emotion_loss", "emotion_accuracy", "emotion_weighted_f1"])
        figures["emotion_loss"] = math.fsum(self.emotion_losses) / len(labels)
        return figures | values(label_measures(labels))
