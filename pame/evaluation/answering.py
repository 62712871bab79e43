"""The LightningModule that `evaluate` and `generate` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import LightningModule
from torch import nn
from torchmetrics import MetricCollection

from pame.config import DecodeConfig
from pame.dialogue import TYPES
from pame.encoding.batch import Batch
from pame.encoding.tokens import NONE
from pame.encoding.tree import Branch
from pame.evaluation.metrics import Distinct, Figures, Scores
from pame.model.bundle import Bundle
from pame.model.decoding import check_room, decode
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
        return self.scores.compute() | distinct | {"with_picture": self.with_picture}


class AnsweringModule(LightningModule):
    def __init__(self, bundle: Bundle, settings: DecodeConfig, seed: int, groups: Sequence[str] = ()) -> None:
        """With `groups`, testing takes a loader for each, and scores them apart as well as together."""
        super().__init__()
        check_room(bundle.network, settings)
        self.network, self.tokenizer = bundle.network, bundle.tokenizer
        self.settings, self.seed = settings, seed
        self.whole = Tally(len(self.network.labels))
        self.groups = [(name, Tally(len(self.network.labels))) for name in groups]
        self.on_device = nn.ModuleList(tally for _, tally in self.groups)
        self.replies: list[Reply] = []

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        context, emotion_logits = self.network.perceive(batch)
        output = Output(self.network.score(batch, context), emotion_logits)
        replies = self._answer(batch, context)
        self.whole.update(batch, output, replies)
        if self.groups:
            self.groups[dataloader_idx][1].update(batch, output, replies)

    def predict_step(self, batch: Batch) -> None:
        self._answer(batch, self.network.perceive(batch)[0])

    def figures(self) -> dict[str, Any]:
        return {**self.whole.compute(), **{name: tally.compute() for name, tally in self.groups}}

    def _answer(self, batch: Batch, context: Context) -> list[Reply]:
        words = decode(self.network, batch, context, self.tokenizer, self.settings, self.seed)
        emotion, personality, picture = (
            context.emotion.tolist(),
            batch.personality.tolist(),
            batch.picture.tolist(),
        )
        replies = [
            Reply(
                branch,
                self.tokenizer.decode(ids),
                None if emotion[branch.turn] == NONE else self.network.labels[emotion[branch.turn]],
                TYPES[personality[branch.turn]],
                self.network.settings.vision and picture[branch.turn] != NONE,
            )
            for branch, ids in zip(batch.branches, words, strict=True)
        ]
        self.replies += replies
        return replies
