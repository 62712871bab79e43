"""The LightningModule that trains the dialogue model (Eq. 10)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pame.config import Config
from pame.data_modules.loaders import Step
from pame.encoding.batch import Batch, collate
from pame.encoding.tree import Tree
from pame.evaluation.metrics import Scores
from pame.evaluation.module import Reply, answer
from pame.model.bundle import Bundle
from pame.model.network import Output
from pame.training.memory import SMALLER_BATCHES, curing_out_of_memory
from pame.training.stepping import VALID_LOSS, SteppingModule

VALID_FIGURES = ("reply_loss", "emotion_loss", "ppl", "emotion_accuracy", "emotion_weighted_f1")
COLUMNS = (
    "loss",
    "reply_loss",
    "emotion_loss",
    "lr",
    VALID_LOSS,
    *(f"valid_{name}" for name in VALID_FIGURES),
)


class TrainingModule(SteppingModule):
    def __init__(self, bundle: Bundle, config: Config, samples: Sequence[Tree] = ()) -> None:
        """`samples` are answered after each validation, for W&B."""
        super().__init__(
            config, {"reply_loss": config.optim.reply_weight, "emotion_loss": config.optim.emotion_weight}
        )
        self.bundle, self.samples = bundle, samples
        self.network = bundle.network.train()
        self.network.generator.checkpoint_activations = config.hardware.checkpoint_activations
        if config.hardware.compile:
            self.network.generator.compile_blocks()
        self.scores = Scores(len(self.network.labels))
        self.confusion: list[list[int]] = []  # of the latest validation

    def losses(self, batch: Batch, step: Step) -> Sequence[Tensor]:
        output = self.network(batch)
        reply = output.token_losses.sum() / max(1, step.targets)
        return reply, output.emotion_losses(batch.label).sum() / max(1, step.labels)

    def rated_parameters(self) -> list[tuple[float, torch.nn.Parameter]]:
        settings, generator = self.settings, self.network.generator
        old = [
            (settings.word_lr if p is generator.words.weight else settings.lr, p)
            for p in generator.parameters()
        ]
        named = self.network.named_parameters()
        return old + [(settings.new_lr, p) for name, p in named if not name.startswith("generator.")]

    def save_model(self, folder: Path) -> None:
        self.bundle.save(folder)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.network.clear_key_bias_gradients()
        super().on_before_optimizer_step(optimizer)

    @curing_out_of_memory(SMALLER_BATCHES)
    def validation_step(self, share: list[Batch]) -> None:
        for batch in share:
            context, emotion_logits = self.network.perceive(batch)
            self.scores.update(batch, Output(self.network.score(batch, context), emotion_logits))

    def on_validation_epoch_end(self) -> None:
        figures = {name: value for name, value in self.scores.compute().items() if value is not None}
        labels = len(self.network.labels)
        self.confusion = self.scores.confusion.compute()[:labels, :labels].tolist() if labels else []
        self.scores.reset()
        loss = self.weigh([figures["reply_loss"], figures.get("emotion_loss", 0)])
        self.report(loss, {name: figures[name] for name in VALID_FIGURES if name in figures})

    def validation_extras(self, with_samples: bool) -> dict[str, Any]:
        extras: dict[str, Any] = {}
        if with_samples and self.samples:
            extras["samples"] = [_sample_row(reply) for reply in self._answer_samples()]
        if "valid_emotion_accuracy" in self.figures:
            extras["confusion"] = {"labels": self.network.labels, "counts": self.confusion}
        return extras

    @curing_out_of_memory(SMALLER_BATCHES)
    def _answer_samples(self) -> list[Reply]:
        config, replies = self.config, []
        for start in range(0, len(self.samples), config.decode.batch_size):
            batch = collate(self.samples[start : start + config.decode.batch_size]).to(self.device)
            replies += answer(self.bundle, batch, self.network.perceive(batch)[0], config.decode, config.seed)
        return replies


def _sample_row(reply: Reply) -> dict[str, str | None]:
    branch = reply.branch
    turns = branch.dialogue.turns[: branch.answers + 1]
    return reply.to_json(branch.id) | {
        "labelled_emotion": turns[-1].emotion,
        "context": "\n".join(f"{turn.speaker}: {turn.text}" for turn in turns),
        "reference": branch.reference,
    }
