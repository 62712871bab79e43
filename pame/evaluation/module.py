"""The LightningModule that scores and answers a split."""

from collections.abc import Sequence
from typing import Any

from lightning.pytorch import LightningModule

from pame.config import Config
from pame.distributed import ranks
from pame.encoding.batch import Batch
from pame.evaluation.metrics import class_figures, distinct_figures
from pame.evaluation.shuffling import UNCHANGED, NothingToShuffle, shuffled
from pame.evaluation.tally import Tally
from pame.inference.answering import Answering
from pame.model.bundle import Bundle


class EvaluationModule(LightningModule):
    """Each step takes this rank's share of a batch, which may be nothing."""

    def __init__(
        self, bundle: Bundle, config: Config, groups: Sequence[str | None], shuffle_emotions: bool
    ) -> None:
        """Testing takes a loader for each of `groups`. One that has a name is also scored apart."""
        super().__init__()
        self.bundle, self.network, self.config = bundle, bundle.network, config
        self.groups, self.tallies, self.whole = groups, [Tally() for _ in groups], Tally()
        self.figures: dict[str, Any] = {}
        self.shuffle_emotions = shuffle_emotions
        self.dealt: dict[
            str, list[float]
        ] = {}  # the emotions' chances that each reply gets in place of its own

    def on_test_start(self) -> None:
        if not self.shuffle_emotions:
            return
        found: dict[str, tuple[list[float], str | None]] = {}
        loaders = self.trainer.test_dataloaders or []
        for batch in (batch for loader in loaders for share in loader for batch in share):
            answering = Answering(self.bundle, batch.to(self.device), self.config.decode)
            parts = zip(batch.branches, answering.emotion_chances, answering.controls(), strict=True)
            found |= {branch.id: (chances, controls.emotion) for branch, chances, controls in parts}
        found = {id: pair for part in ranks.gather(found) for id, pair in part.items()}
        dealt = shuffled(found, self.config.seed)
        if all(dealt[id][1] == found[id][1] for id in found):
            raise NothingToShuffle(UNCHANGED.format("emotion"))
        self.dealt = {id: chances for id, (chances, _) in dealt.items()}

    def test_step(self, share: list[Batch], batch_idx: int, dataloader_idx: int = 0) -> None:
        for batch in share:
            answering, tally = Answering(self.bundle, batch, self.config.decode), self.tallies[dataloader_idx]
            if self.dealt:
                answering.emotion_chances = [self.dealt[branch.id] for branch in batch.branches]
            tally.score(answering)
            replies = answering.replies(self.config.seed)
            tally.replies += zip(batch.branches, replies, strict=True)

    def on_test_epoch_end(self) -> None:
        tallies = [Tally.join(ranks.gather(tally)) for tally in self.tallies]
        self.whole = Tally.join(tallies)
        apart = {name: _figures(tally) for name, tally in zip(self.groups, tallies, strict=True) if name}
        self.figures = {**_figures(self.whole), **apart}


def _figures(tally: Tally) -> dict[str, Any]:
    replies = [reply for _, reply in tally.replies]
    seen = {"with_picture": sum(reply.with_picture for reply in replies)}
    distinct = distinct_figures([reply.text for reply in replies]) if replies else {}
    return {**tally.figures(), **distinct, **seen, **class_figures(tally.ledger.labels)}
