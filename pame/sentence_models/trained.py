"""The two raters that PAME trains. Any Hugging Face sequence classifier of the same kind will do too."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from pame.errors import UserError
from pame.io.hub import is_unfinished_run
from pame.io.paths import Name
from pame.io.versioned import check_format
from pame.sentence_models.acts import NAMES, NO_ACT, paper_act
from pame.sentence_models.defaults import ACT_THRESHOLD, CLASSIFIER, SCORER
from pame.sentence_models.pretrained import Pretrained

FORMAT = 1  # `pame_format` in config.json
USUAL_TOP_SCORE = 5

log = logging.getLogger(__name__)


class Rater:
    def __init__(self, what: str, name: Name, command: str, option: str) -> None:
        self.cure = (
            f"Train one with `{command}` or `make raters`, or give a run, a folder or a Hub id as {option}."
        )
        self.pretrained = Pretrained.load(AutoModelForSequenceClassification, what, name, self.cure)
        self.config = self.pretrained.model.config
        check_format(Path(name), getattr(self.config, "pame_format", FORMAT), FORMAT)
        if is_unfinished_run(name):
            log.warning("Warning: the %s in %s is unfinished. Repeat `%s` to go on.", what, name, command)
        self.labels = [self.config.id2label[number] for number in range(self.config.num_labels)]

    def logits(self, texts: Sequence[str]) -> Tensor:
        """[texts, labels]."""
        rows = self.pretrained.read(texts, lambda batch: self.pretrained.model(**batch).logits.tolist())
        return torch.tensor(rows).reshape(len(texts), len(self.labels))


class EmpathyScorer(Rater):
    def __init__(self, name: Name = SCORER) -> None:
        super().__init__("empathy scorer", name, "pame empathy train", "--scorer")
        if len(self.labels) != 1:
            raise UserError(f"{name} gives {len(self.labels)} labels, and not one score. {self.cure}")
        self.top_score: float = getattr(self.config, "pame_top_score", USUAL_TOP_SCORE)

    def scores(self, texts: Sequence[str]) -> list[float]:
        return self.logits(texts)[:, 0].tolist()


class ActClassifier(Rater):
    def __init__(self, name: Name = CLASSIFIER, threshold: float = ACT_THRESHOLD) -> None:
        super().__init__("dialog-act classifier", name, "pame acts train", "--classifier")
        self.threshold, self.label_acts = threshold, [paper_act(label) or NO_ACT for label in self.labels]
        if len(set(self.label_acts)) < 2:
            raise UserError(
                f"The labels of {name}, such as {self.labels[0]}, are no dialog acts. {self.cure}"
            )

    def likeliest(self, texts: Sequence[str]) -> list[tuple[str, float]]:
        """Each text's most probable act, and that probability. Tags that map to one act add up."""
        logits, acts = self.logits(texts), list(NAMES)
        independent = self.config.problem_type == "multi_label_classification"
        chances = logits.sigmoid() if independent else logits.softmax(1)
        joined = chances @ torch.eye(len(acts))[[acts.index(act) for act in self.label_acts]]
        return [(acts[int(row.argmax())], min(1.0, row.max().item())) for row in joined]

    def acts(self, texts: Sequence[str]) -> list[str]:
        return [act if chance >= self.threshold else NO_ACT for act, chance in self.likeliest(texts)]
