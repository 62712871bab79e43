"""What has been scored so far, and its figures. Validation and `evaluate` both keep one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from pame.encoding.tokens import NONE
from pame.encoding.tree import Branch
from pame.evaluation.ledger import LabelEntry, Ledger, ReplyEntry
from pame.evaluation.metrics import Figures, label_measures, loss_figures, values
from pame.inference.answering import Answering
from pame.inference.reply import Reply

PRIOR = 0.5  # the deviation of a log temperature, before any label is seen


@dataclass
class Tally:
    ledger: Ledger = field(default_factory=Ledger)
    margins: list[list[float]] = field(default_factory=list)  # each label's logit, less the right one's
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
        labelled = batch.label != NONE
        self.margins += (logits[labelled] - logits[labelled].gather(1, batch.label[labelled, None])).tolist()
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
            whole.margins += part.margins
            whole.replies += part.replies
        return whole

    def figures(self) -> Figures:
        figures = loss_figures(self.ledger.replies) | {"labelled": len(labels := self.ledger.labels)}
        if not labels:
            return figures | dict.fromkeys(
                ["emotion_loss", "emotion_accuracy", "emotion_weighted_f1", "emotion_macro_f1"]
            )
        figures["emotion_loss"] = self._emotion_loss(1)
        return figures | values(label_measures(labels))

    def calibration(self) -> tuple[float, float]:
        """The temperature that fits the labels best, and their loss under it. Few labels move it little."""
        if not self.margins:
            return 1.0, 0.0
        if not math.isfinite(loss := self._emotion_loss(1)):
            return 1.0, loss

        def cost(log: float) -> float:
            return len(self.margins) * self._emotion_loss(math.exp(log)) + (log / PRIOR) ** 2 / 2

        temperature = round(math.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded").x), 3)
        return temperature, self._emotion_loss(temperature)

    def _emotion_loss(self, temperature: float) -> float:
        return math.fsum(logsumexp(np.array(self.margins) / temperature, axis=1)) / len(self.margins)
