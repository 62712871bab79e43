"""Progress on standard error: one bar for the whole run, so its time left is the run's."""

import sys
from typing import Any, cast

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm


class Progress(ProgressBar):
    def __init__(self) -> None:
        super().__init__()
        self.bar = tqdm(disable=True)
        self.is_shown = True

    def disable(self) -> None:
        """Lightning calls this on every rank but the leader."""
        self.is_shown = False

    def _open(self, name: str, total: float, done: int = 0) -> None:
        interval = 0.5 if sys.stderr.isatty() else 30  # a log file keeps every refresh
        self.bar = tqdm(
            desc=name,
            total=total,
            initial=done,
            unit="batch",
            smoothing=0.02,
            mininterval=interval,
            maxinterval=60,
            disable=not self.is_shown,
        )

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._open("Training", trainer.estimated_stepping_batches, trainer.global_step)

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._open("Evaluating", sum(trainer.num_test_batches))

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        self.bar.set_postfix(epoch=trainer.current_epoch + 1, loss=outputs["loss"].item(), refresh=False)
        self.bar.update()

    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        self.bar.update()

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not self.is_shown:
            return
        figures = cast(Any, module).figures
        names = [name for name in figures if not name.endswith("_loss") or name == "valid_loss"]
        shown = (f"{name.removeprefix('valid_')} {figures[name]:.4g}" for name in names)
        tqdm.write(f"Step {trainer.global_step}, validation: {', '.join(shown)}", file=sys.stderr)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.bar.close()

    on_test_end = on_exception = on_train_end
