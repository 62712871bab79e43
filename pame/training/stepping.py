"""What every trained model shares: a step is any number of micro-batches and ranks, with one result.

Each micro-batch adds up its losses and divides by the counts of the whole step. Averaging their or the ranks'
own means, as Lightning's accumulation does, would weigh a short reply more than a long one.
"""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.strategies import ParallelStrategy
from torch import Tensor
from torchmetrics import Metric

from pame.config import Config
from pame.cpu import keep_freed_memory
from pame.data_modules.loaders import Step
from pame.distributed import ranks
from pame.errors import SMALLER_MICRO_BATCHES, SharedError, UserError, curing_out_of_memory
from pame.runs.metrics_csv import VALID_LOSS
from pame.training.schedule import rate_share


class SteppingModule(LightningModule):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.config = config
        self.loss_weights: dict[str, float] = {}  # by name; any other loss weighs 1
        self.figures: dict[str, float] = {}  # of the latest validation
        self._logged: dict[str, list[Any]] = {}

    def micro_batch_losses(self, batch: Any, step: Step) -> dict[str, Tensor]:
        """The batch's part of each of the step's mean losses."""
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

    def log(self, name: str, value: Any, *arguments: Any, **options: Any) -> None:
        """The mean since the last row, over all ranks, goes to `metrics.csv`, W&B and the loggers."""
        if options.get("reduce_fx", "mean") not in ("mean", torch.mean):
            raise UserError(f"self.log('{name}'): only means are recorded. Leave reduce_fx out.")
        if isinstance(value, Metric) and ranks.world_size() > 1:
            raise UserError(f"self.log('{name}'): a rank may get no batch, so log numbers and not a Metric.")
        weight = options.get("batch_size") or 1
        if options.get("logger") is not False:
            self._logged.setdefault(name, []).append(
                (value.detach() if isinstance(value, Tensor) else value, weight)
            )
        # For callbacks that monitor it. Ranks make unequal numbers of calls, so a sync here would hang.
        options |= {"logger": False, "sync_dist": False, "batch_size": weight}
        super().log(name, value, *arguments, **options)

    def take_logged(self) -> dict[str, float]:
        logged, self._logged = self._logged, {}
        numbers = {
            name: [
                (float(value.compute() if isinstance(value, Metric) else value), weight)
                for value, weight in calls
            ]
            for name, calls in logged.items()
        }
        merged: dict[str, list[tuple[float, int]]] = {}
        for name, calls in (item for part in ranks.gather(numbers) for item in part.items()):
            merged.setdefault(name, []).extend(calls)
        return {name: fmean(*zip(*calls, strict=True)) for name, calls in merged.items()}

    @curing_out_of_memory(SMALLER_MICRO_BATCHES)
    def training_step(self, step: Step, batch_idx: int = 0) -> Mapping[str, Any]:
        optimizer, settings = cast(LightningOptimizer, self.optimizers()), self.config.optim
        share = rate_share(self.global_step, self.trainer.estimated_stepping_batches, settings)
        parts = [self._accumulate(batch, step, number) for number, batch in enumerate(step.micro_batches)]
        if not parts:  # the other ranks still wait for this one's gradients
            self._backward(0 * next(p for _, p in self.rated_parameters() if p.ndim == 1).sum(), is_last=True)
        losses: dict[str, Any] = {}
        for name, value in (pair for theirs in ranks.gather(parts) for part in theirs for pair in part):
            losses[name] = losses.get(name, 0) + torch.tensor(value)
        loss = self.weigh(losses)
        self.require_finite("training loss", loss.item())
        for group in optimizer.param_groups:
            group["lr"] = group["initial_lr"] * share
        with torch.autocast(self.device.type, enabled=False):
            optimizer.step()
        optimizer.zero_grad()
        self.log_dict({**losses, "loss": loss}, logger=False)
        return {**losses, "loss": loss, "lr": settings.lr * share}

    def _accumulate(self, batch: Any, step: Step, number: int) -> list[tuple[str, float]]:
        """Add the batch's part to the step's gradient, and return its part of the mean losses."""
        # Dropout then depends on no earlier step, so a resumed run needs no saved random state.
        part = [self.config.seed, self.global_step, number * ranks.world_size() + ranks.rank()]
        torch.manual_seed(np.random.SeedSequence(part).generate_state(1)[0])
        losses = self.micro_batch_losses(batch, step)
        # DDP divides the sum of the gradients by the number of ranks.
        self._backward(ranks.world_size() * self.weigh(losses), is_last=number == len(step.micro_batches) - 1)
        return [(name, loss.item()) for name, loss in losses.items()]

    def _backward(self, loss: Tensor, is_last: bool) -> None:
        strategy = self.trainer.strategy
        keep = isinstance(strategy, ParallelStrategy) and not is_last
        with (
            cast(ParallelStrategy, strategy).block_backward_sync() if keep else nullcontext(),
            torch.autocast(self.device.type, enabled=False),
        ):
            self.manual_backward(loss)

    def weigh(self, losses: Mapping[str, Any]) -> Any:
        return sum(self.loss_weights.get(name, 1) * loss for name, loss in losses.items())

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
        self.log_dict(self.figures, logger=False)  # for early stopping

    def require_finite_weights(self) -> None:
        """For before a save: the last step may have broken the weights though its loss was finite."""
        self.require_finite(
            "sum of the weights", sum(p.detach().sum().item() for _, p in self.rated_parameters())
        )

    def require_finite(self, what: str, value: float) -> None:
        if not math.isfinite(value):
            raise SharedError(
                f"The {what} is {value} (not finite) after step {self.global_step}. Earlier checkpoints are "
                "untouched. Lower optim.lr and the other rates, or set trainer.precision=32-true."
            )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for rate, parameter in self.rated_parameters():
            groups.setdefault((rate, self.config.optim.weight_decay * (parameter.ndim > 1)), []).append(
                parameter
            )
        return torch.optim.AdamW(
            [
                {"params": group, "initial_lr": rate, "weight_decay": decay}
                for (rate, decay), group in groups.items()
            ],
            # A random model learns at large rates, where 1e-8 would make steps of rounding errors.
            eps=1e-6 if self.config.model.random_width else 1e-8,
            # Fused, the clipping would see gradients that are scaled. False would rule out `foreach` too.
            fused=None if self.trainer.precision == "16-mixed" else True,
        )
