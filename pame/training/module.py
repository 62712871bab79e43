"""The LightningModule of both stages: the joint loss (Eq. 10) and its optimiser."""

import math

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from pame.config import OptimConfig
from pame.encoding.batch import Batch
from pame.errors import UserError
from pame.evaluation.metrics import Scores
from pame.model.bundle import Bundle
from pame.model.network import Output

VALID_LOSS = "valid_loss"
VALID_FIGURES = ("reply_loss", "emotion_loss", "ppl", "emotion_accuracy", "emotion_weighted_f1")


def _mean(losses: Tensor) -> Tensor:
    return losses.sum() / max(1, len(losses))


class TrainingModule(LightningModule):
    def __init__(self, bundle: Bundle, settings: OptimConfig, seed: int) -> None:
        super().__init__()
        self.bundle, self.settings, self.seed = bundle, settings, seed
        self.network = bundle.network.train()
        self.scores = Scores(len(self.network.labels))

    def training_step(self, batch: Batch) -> Tensor:
        # Dropout then depends on the step alone, so a resumed run needs no saved random state.
        torch.manual_seed(np.random.SeedSequence([self.seed, self.global_step]).generate_state(1)[0])
        output = self.network(batch)
        reply, emotion = _mean(output.token_losses), _mean(output.emotion_losses(batch.label))
        loss = self.settings.reply_weight * reply + self.settings.emotion_weight * emotion
        self._require_finite("training loss", loss.item())
        rate = self.settings.lr * self._schedule(self.global_step)
        self.log_dict({"loss": loss, "reply_loss": reply, "emotion_loss": emotion, "lr": rate}, batch_size=1)
        return loss

    def validation_step(self, batch: Batch) -> None:
        context, emotion_logits = self.network.perceive(batch)
        self.scores.update(batch, Output(self.network.score(batch, context), emotion_logits))

    def on_validation_epoch_end(self) -> None:
        figures = {name: value for name, value in self.scores.compute().items() if value is not None}
        self.scores.reset()
        loss = self.settings.reply_weight * figures["reply_loss"]
        loss += self.settings.emotion_weight * figures.get("emotion_loss", 0)
        self._require_finite("validation loss", loss)
        self.log_dict({VALID_LOSS: loss} | {f"valid_{k}": figures[k] for k in VALID_FIGURES if k in figures})

    def require_finite_weights(self) -> None:
        """For before a save: the last step may have broken the weights though its loss was finite."""
        self._require_finite("sum of the weights", sum(p.detach().sum().item() for p in self.parameters()))

    def _require_finite(self, what: str, value: float) -> None:
        if not math.isfinite(value):
            raise UserError(
                f"The {what} is {value} (not finite) after step {self.global_step}. Earlier checkpoints are "
                "untouched. Lower optim.lr and the other rates, or set trainer.precision=32-true."
            )

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.settings
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self.network.named_parameters():
            rate = settings.lr if name.startswith("generator.") else settings.new_lr
            if parameter is self.network.generator.words.weight:
                rate = settings.word_lr
            groups.setdefault((rate, settings.weight_decay * (parameter.ndim > 1)), []).append(parameter)
        optimizer = torch.optim.AdamW(
            [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
            fused=self.trainer.precision != "16-mixed",  # it would be handed gradients that are still scaled
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self._schedule(step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _schedule(self, step: int) -> float:
        """The share of the peak learning rates."""
        steps = self.trainer.estimated_stepping_batches
        warmup = round(self.settings.warmup * steps)
        if step < warmup:
            return (step + 1) / warmup
        return max(0, steps - step) / max(1, steps - warmup) if self.settings.decay else 1.0

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        # Lightning refuses to clip for a fused optimiser under bf16, though nothing is scaled there.
        if gradient_clip_val and gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
        elif gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(self.parameters(), gradient_clip_val)
