"""What every trained model shares: a step is any number of passes on any number of ranks, with one result.

Each pass adds up its losses and divides by the counts of the whole step. Averaging the passes' or the ranks'
own means, as Lightning's accumulation does, would weigh a short reply more than a long one.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.strategies import ParallelStrategy
from torch import Tensor

from pame.config import Config
from pame.data_modules.loaders import Step
from pame.distributed import ranks
from pame.errors import SharedError
from pame.training.memory import SMALLER_PASSES, curing_out_of_memory, keep_freed_memory
from pame.training.schedule import rate_share

VALID_LOSS = "valid_loss"


class SteppingModule(LightningModule):
    def __init__(self, config: Config, loss_weights: Mapping[str, float]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.config, self.settings, self.loss_weights = config, config.optim, loss_weights
        self.figures: dict[str, float] = {}  # of the latest validation

    def losses(self, batch: Any, step: Step) -> Sequence[Tensor]:
        """The batch's part of each of the step's mean losses, in the order of `loss_weights`."""
        raise NotImplementedError

    def rated_parameters(self) -> list[tuple[float, torch.nn.Parameter]]:
        """With their peak rates. A checkpoint knows the optimiser's states by their places in this list."""
        raise NotImplementedError

    def save_model(self, folder: Path) -> None:
        raise NotImplementedError

    def validation_extras(self, with_samples: bool) -> dict[str, Any]:
        """What W&B gets besides the figures."""
        return {}

    def on_fit_start(self) -> None:
        keep_freed_memory(self.device)

    @curing_out_of_memory(SMALLER_PASSES)
    def training_step(self, step: Step) -> Mapping[str, Any]:
        optimizer = cast(LightningOptimizer, self.optimizers())
        share = rate_share(self.global_step, self.trainer.estimated_stepping_batches, self.settings)
        means = torch.zeros(len(self.loss_weights), device=self.device)
        for number, batch in enumerate(step.passes):
            means += self._pass(batch, step, number)
        if not step.passes:  # the other ranks still wait for this one's gradients
            self._backward(0 * next(p for _, p in self.rated_parameters() if p.ndim == 1).sum(), is_last=True)
        losses = ranks.add_up(means).unbind()
        loss = self.weigh(losses)
        self.require_finite("training loss", loss.item())
        for group in optimizer.param_groups:
            group["lr"] = group["initial_lr"] * share
        with torch.autocast(self.device.type, enabled=False):
            optimizer.step()
        optimizer.zero_grad()
        return {
            "loss": loss,
            **dict(zip(self.loss_weights, losses, strict=True)),
            "lr": self.settings.lr * share,
        }

    def _pass(self, batch: Any, step: Step, number: int) -> Tensor:
        """Add the batch's part to the step's gradient, and return its part of the mean losses."""
        # Dropout then depends on no earlier step, so a resumed run needs no saved random state.
        part = [self.config.seed, self.global_step, number * ranks.world_size() + ranks.rank()]
        torch.manual_seed(np.random.SeedSequence(part).generate_state(1)[0])
        losses = self.losses(batch, step)
        # DDP divides the sum of the gradients by the number of ranks.
        self._backward(ranks.world_size() * self.weigh(losses), is_last=number == len(step.passes) - 1)
        return torch.stack(list(losses)).detach()

    def _backward(self, loss: Tensor, is_last: bool) -> None:
        strategy = self.trainer.strategy
        keep = isinstance(strategy, ParallelStrategy) and not is_last
        with (
            cast(ParallelStrategy, strategy).block_backward_sync() if keep else nullcontext(),
            torch.autocast(self.device.type, enabled=False),
        ):
            self.manual_backward(loss)

    def weigh(self, losses: Sequence[Any]) -> Any:
        return sum(weight * loss for weight, loss in zip(self.loss_weights.values(), losses, strict=True))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        settings, parameters = self.config.trainer, [parameter for _, parameter in self.rated_parameters()]
        if not (limit := settings.get("gradient_clip_val")):
            return
        if str(settings.get("gradient_clip_algorithm")).lower() == "value":
            torch.nn.utils.clip_grad_value_(parameters, limit)
        else:
            torch.nn.utils.clip_grad_norm_(parameters, limit)

    def report(self, loss: float, figures: Mapping[str, float]) -> None:
        """The result of a validation."""
        self.require_finite("validation loss", loss)
        self.figures = {VALID_LOSS: loss} | {f"valid_{name}": value for name, value in figures.items()}
        self.log(VALID_LOSS, loss, logger=False)  # for early stopping

    def require_finite_weights(self) -> None:
        """For before a save: the last step may have broken the weights though its loss was finite."""
        self.require_finite("sum of the weights", sum(p.detach().sum().item() for p in self.parameters()))

    def require_finite(self, what: str, value: float) -> None:
        if not math.isfinite(value):
            raise SharedError(
                f"The {what} is {value} (not finite) after step {self.global_step}. Earlier checkpoints are "
                "untouched. Lower optim.lr and the other rates, or set trainer.precision=32-true."
            )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for rate, parameter in self.rated_parameters():
            groups.setdefault((rate, self.settings.weight_decay * (parameter.ndim > 1)), []).append(parameter)
        return torch.optim.AdamW(
            [
                {"params": group, "initial_lr": rate, "weight_decay": decay}
                for (rate, decay), group in groups.items()
            ],
            # A random model learns at large rates, where 1e-8 would make steps of rounding errors.
            eps=1e-6 if self.config.model.random_width else 1e-8,
            fused=self.trainer.precision != "16-mixed",  # the clipping would see gradients that are scaled
        )
