"""The LightningModule that `evaluate` and `generate` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import LightningModule
from torch import nn
from torchmetrics import MetricCollection

from pame.config import DecodeConfig
from pame.dialogue import TYPES
from pame.distributed import ranks
from pame.encoding.batch import Batch
from pame.encoding.tokens import NONE
from pame.encoding.tree import Branch
from pame.evaluation.ledger import LabelEntry, Ledger, ReplyEntry
from pame.evaluation.metrics import Distinct, Figures, Scores, count_words, losses_by_reply
from pame.evaluation.shuffling import shuffled
from pame.inference.decoding import check_room, decode
from pame.model.bundle import Bundle
from pame.model.network import Context, Output


@dataclass
class Reply:
    branch: Branch
    text: str
    emotion: str | None  # of the turn that it answers, like the two below
    personality: str
    with_picture: bool

    def to_json(self, name: str) -> dict[str, str | None]:
        return {"id": name, "reply": self.text, "emotion": self.emotion, "personality": self.personality}


def answer(bundle: Bundle, batch: Batch, context: Context, settings: DecodeConfig, seed: int) -> list[Reply]:
    """A reply for each branch, after `Network.perceive`."""
    network = bundle.network
    words = decode(network, batch, context, bundle.tokenizer, settings, seed)
    emotion, personality, picture = (t.tolist() for t in (context.emotion, batch.personality, batch.picture))
    return [
        Reply(
            branch,
            bundle.tokenizer.decode(ids),
            None if emotion[branch.turn] == NONE else network.labels[emotion[branch.turn]],
            TYPES[personality[branch.turn]],
            network.settings.vision and picture[branch.turn] != NONE,
        )
        for branch, ids in zip(batch.branches, words, strict=True)
    ]


class Tally(nn.Module):
    """All the figures of some dialogues."""

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.scores = Scores(labels)
        self.distinct = MetricCollection({"dist1": Distinct(1), "dist2": Distinct(2)}, compute_groups=False)
        self.with_picture = 0

    def update(self, batch: Batch, output: Output, replies: Sequence[Reply]) -> None:
        self.scores.update(batch, output)
        self.distinct.update([reply.text for reply in replies])
        self.with_picture += sum(reply.with_picture for reply in replies)

    def compute(self) -> Figures:
        distinct: Figures = {name: value.item() for name, value in self.distinct.compute().items()}
        return self.scores.compute() | distinct | {"with_picture": sum(ranks.gather(self.with_picture))}


class AnsweringModule(LightningModule):
    """Each step takes this rank's share of a batch, which may be nothing."""

    def __init__(
        self,
        bundle: Bundle,
        settings: DecodeConfig,
        seed: int,
        groups: Sequence[str] = (),
        shuffle_emotions: bool = False,
    ) -> None:
        """With `groups`, testing takes a loader for each, and scores them apart as well as together."""
        super().__init__()
        check_room(bundle.network, settings)
        self.bundle, self.network = bundle, bundle.network
        self.settings, self.seed = settings, seed
        self.whole = Tally(len(self.network.labels))
        self.groups = [(name, Tally(len(self.network.labels))) for name in groups]
        self.on_device = nn.ModuleList(tally for _, tally in self.groups)
        self.replies: list[Reply] = []
        self.figures: dict[str, Any] = {}
        self.ledger = Ledger()
        self.shuffle_emotions = shuffle_emotions
        self.dealt: dict[str, int] = {}  # the emotion that each reply gets in place of its own

    def on_test_start(self) -> None:
        if not self.shuffle_emotions:
            return
        own: dict[str, int] = {}
        loaders = self.trainer.test_dataloaders or []
        for batch in (batch for loader in loaders for share in loader for batch in share):
            emotion = self.network.perceive(batch.to(self.device))[0].emotion.tolist()
            own |= {branch.id: emotion[branch.turn] for branch in batch.branches}
        self.dealt = shuffled(
            {id: label for part in ranks.gather(own) for id, label in part.items()}, self.seed
        )

    def test_step(self, share: list[Batch], batch_idx: int, dataloader_idx: int = 0) -> None:
        for batch in share:
            context, emotion_logits = self.network.perceive(batch)
            for branch in batch.branches if self.dealt else ():
                context.emotion[branch.turn] = self.dealt[branch.id]
            output = Output(self.network.score(batch, context), emotion_logits)
            replies = answer(self.bundle, batch, context, self.settings, self.seed)
            self.replies += replies
            self._enter(batch, output)
            self.whole.update(batch, output, replies)
            if self.groups:
                self.groups[dataloader_idx][1].update(batch, output, replies)

    def on_test_epoch_end(self) -> None:
        self.figures = {**self.whole.compute(), **{name: tally.compute() for name, tally in self.groups}}
        self.replies = [reply for replies in ranks.gather(self.replies) for reply in replies]
        parts = ranks.gather(self.ledger)
        self.ledger = Ledger(
            [e for part in parts for e in part.replies], [e for p in parts for e in p.labels]
        )

    def predict_step(self, share: list[Batch]) -> None:
        for batch in share:
            context = self.network.perceive(batch)[0]
            self.replies += answer(self.bundle, batch, context, self.settings, self.seed)

    def _enter(self, batch: Batch, output: Output) -> None:
        for branch, losses in zip(batch.branches, losses_by_reply(batch, output), strict=True):
            counts = len(losses), count_words(branch.reference)
            self.ledger.replies.append(
                ReplyEntry(branch.id, branch.dialogue.id, losses.sum().item(), *counts)
            )
        if not (names := self.network.labels):
            return
        labels = zip(batch.label.tolist(), output.emotion_logits.argmax(1).tolist(), strict=True)
        for (dialogue, index), (gold, predicted) in zip(batch.places, labels, strict=True):
            if gold != NONE:
                self.ledger.labels.append(
                    LabelEntry(f"{dialogue}:{index}", dialogue, names[gold], names[predicted])
                )
