"""The LightningModule that `evaluate` and `generate` share."""

from dataclasses import dataclass

from lightning.pytorch import LightningModule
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


class AnsweringModule(LightningModule):
    def __init__(self, bundle: Bundle, settings: DecodeConfig, seed: int) -> None:
        super().__init__()
        check_room(bundle.network, settings)
        self.network, self.tokenizer, self.settings, self.seed = (
            bundle.network,
            bundle.tokenizer,
            settings,
            seed,
        )
        self.scores = Scores(len(self.network.labels))
        self.distinct = MetricCollection({"dist1": Distinct(1), "dist2": Distinct(2)}, compute_groups=False)
        self.replies: list[Reply] = []

    def test_step(self, batch: Batch) -> None:
        context, emotion_logits = self.network.perceive(batch)
        self.scores.update(batch, Output(self.network.score(batch, context), emotion_logits))
        self.distinct.update([reply.text for reply in self._answer(batch, context)])

    def predict_step(self, batch: Batch) -> None:
        self._answer(batch, self.network.perceive(batch)[0])

    def figures(self) -> Figures:
        distinct: Figures = {name: value.item() for name, value in self.distinct.compute().items()}
        return self.scores.compute() | distinct | {"with_picture": sum(r.with_picture for r in self.replies)}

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
