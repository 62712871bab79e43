"""The LightningModule that fine-tunes RoBERTa into the empathy scorer or the dialog-act classifier."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchmetrics.functional import pearson_corrcoef

from pame.config import Config
from pame.cpu import speed_up
from pame.data_modules.loaders import Step
from pame.encoding.tokens import NONE
from pame.io.atomic import replacing, writing
from pame.rewriting.raters.data import Packed
from pame.runs.metrics_csv import VALID_LOSS
from pame.training.stepping import SteppingModule


def columns(labels: Sequence[str]) -> list[str]:
    """Of metrics.csv."""
    return ["loss", "lr", VALID_LOSS, "valid_pearson" if len(labels) == 1 else "valid_accuracy"]


def rater_figures(logits: Tensor, target: Tensor) -> dict[str, float]:
    """[sentences, labels], with one label for a score."""
    if logits.shape[1] == 1:
        return {"pearson": pearson_corrcoef(logits[:, 0], target).nan_to_num().item()}
    return {"accuracy": 100 * (logits.argmax(1) == target).float().mean().item()}


def packed_logits(model: Any, batch: Packed) -> Tensor:
    """What the model gives for each sentence alone."""
    sentence = (batch.position == 0).cumsum(1).masked_fill(batch.position == NONE, 0)
    states = model.base_model(
        input_ids=batch.ids,
        attention_mask=(sentence[:, :, None] == sentence[:, None])[:, None],
        position_ids=batch.position + model.config.pad_token_id + 1,  # RoBERTa counts from past its padding
        token_type_ids=torch.zeros_like(batch.ids),
    ).last_hidden_state
    with torch.autocast(states.device.type, enabled=False):  # bf16 would round a score to 1/64
        return model.classifier(states[batch.position == 0][:, None].float())


class RaterModule(SteppingModule):
    def __init__(self, model: Any, tokenizer: Any, config: Config) -> None:
        super().__init__(config)
        self.model, self.tokenizer = model.train(), tokenizer
        speed_up(model)
        model.get_input_embeddings().requires_grad_(config.optim.word_lr > 0)
        if config.hardware.checkpoint_activations:
            model.gradient_checkpointing_enable()
        self.validated: list[tuple[Tensor, Tensor]] = []

    def micro_batch_losses(self, batch: Packed, step: Step) -> dict[str, Tensor]:
        return {"loss": _losses(packed_logits(self.model, batch), batch.target).sum() / step.labels}

    def rated_parameters(self) -> list[tuple[float, nn.Parameter]]:
        settings, embeddings = self.config.optim, self.model.get_input_embeddings().weight
        old = [
            (settings.word_lr if p is embeddings else settings.lr, p)
            for p in self.model.base_model.parameters()
        ]
        new = [(settings.new_lr, p) for p in self.model.classifier.parameters()]
        return [(rate, parameter) for rate, parameter in old + new if parameter.requires_grad]

    def validation_step(self, batch: Packed) -> None:
        self.validated.append((packed_logits(self.model, batch), batch.target))

    def on_validation_epoch_end(self) -> None:
        logits, target = map(torch.cat, zip(*self.validated, strict=True))
        self.validated = []
        self.report(_losses(logits, target).mean().item(), rater_figures(logits, target))

    def save_model(self, folder: Path) -> None:
        """A Hugging Face folder. Its config comes last, so it is never half new."""
        folder.mkdir(parents=True, exist_ok=True)
        with writing(folder), TemporaryDirectory(prefix=".", dir=folder) as staging:
            self.model.save_pretrained(staging)
            self.tokenizer.save_pretrained(staging)
            usual = Path(staging, "config.json").stat().st_mode
            for path in sorted(Path(staging).iterdir(), key=lambda path: path.name == "config.json"):
                path.chmod(usual)  # the library leaves the weights readable by their owner alone
                with replacing(folder / path.name) as partial:
                    path.replace(partial)


def _losses(logits: Tensor, target: Tensor) -> Tensor:
    if logits.shape[1] == 1:
        return (logits[:, 0] - target).square()
    return cross_entropy(logits, target.long(), reduction="none")
