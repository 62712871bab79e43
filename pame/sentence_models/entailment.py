"""Whether one sentence says all that another does, by a model of natural language inference."""

from collections.abc import Sequence
from typing import Any

from transformers import AutoModelForSequenceClassification

from pame.errors import UserError
from pame.io.paths import Name
from pame.sentence_models.pretrained import Pretrained

CURE = "Check the connection, or give --entailment-model a model that was trained on NLI, or none."


class Entailment:
    def __init__(self, name: Name) -> None:
        self.pretrained = Pretrained.load(AutoModelForSequenceClassification, "entailment model", name, CURE)
        labels = {label.lower(): number for number, label in self.pretrained.model.config.id2label.items()}
        if "entailment" not in labels:
            raise UserError(f"No label of {name} is `entailment`. {CURE}")
        self.label: int = labels["entailment"]

    def entails(self, premises: Sequence[str], claims: Sequence[str]) -> list[bool]:
        """Whether that is the likeliest label."""
        return self.pretrained.read(list(zip(premises, claims, strict=True)), self._verdicts)

    def _verdicts(self, batch: Any) -> list[bool]:
        return [label == self.label for label in self.pretrained.model(**batch).logits.argmax(1).tolist()]
