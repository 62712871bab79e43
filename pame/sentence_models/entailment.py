"""Whether one sentence says all that another does, by a model of natural language inference."""

from collections.abc import Sequence
from typing import Any

from transformers import AutoModelForSequenceClassification

from pame.errors import UserError
from pame.io.paths import Name
from pame.sentence_models.pretrained import Pretrained

ENTAILMENT = "entailment"
CURE = "Check the connection, or give --entailment-model a model that was trained on NLI, or none."


class Entailment:
    def __init__(self, name: Name) -> None:
        self.pretrained = Pretrained.load(AutoModelForSequenceClassification, "entailment model", name, CURE)
        self.labels = {n: label.lower() for n, label in self.pretrained.model.config.id2label.items()}
        if ENTAILMENT not in self.labels.values():
            raise UserError(f"No label of {name} is `entailment`. {CURE}")

    def entails(self, premises: Sequence[str], claims: Sequence[str]) -> list[bool]:
        likeliest = self.pretrained.read(list(zip(premises, claims, strict=True)), self._likeliest)
        return [label == ENTAILMENT for label in likeliest]

    def probabilities(self, premises: Sequence[str], claims: Sequence[str]) -> list[float]:
        """That each claim follows from its premise."""
        return self.pretrained.read(list(zip(premises, claims, strict=True)), self._of_entailment)

    def _of_entailment(self, batch: Any) -> list[float]:
        [column] = [n for n, label in self.labels.items() if label == ENTAILMENT]
        return self.pretrained.model(**batch).logits.softmax(1)[:, column].tolist()

    def _likeliest(self, batch: Any) -> list[str]:
        return [self.labels[n] for n in self.pretrained.model(**batch).logits.argmax(1).tolist()]
