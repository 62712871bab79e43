"""The LightningModule that trains the dialogue model (Eq. 10). A method of one's own is a subclass of it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pame.config import Config
from pame.data_modules.loaders import Step
from pame.distributed import ranks
from pame.encoding.batch import Batch
from pame.encoding.tree import Branch, Tree
from pame.errors import SMALLER_BATCHES, curing_out_of_memory
from pame.evaluation.ledger import LabelEntry
from pame.evaluation.tally import Tally
from pame.inference.answering import Answering, answer_trees
from pame.inference.reply import Reply, reply_row
from pame.model.bundle import Bundle
from pame.model.network import Output, emotion_losses
from pame.runs.metrics_csv import VALID_LOSS
from pame.runs.saved_model import save_bundle
from pame.training.emphasis import Emphasis
from pame.training.stepping import SteppingModule
from pame.weights.files import save_weights

LOSSES = ("reply_loss", "emotion_loss")
VALID_FIGURES = (*LOSSES, "ppl", "emotion_accuracy", "emotion_weighted_f1")
COLUMNS = ("loss", *LOSSES, "lr", VALID_LOSS, *(f"valid_{name}" for name in VALID_FIGURES))
EXTRA_WEIGHTS = "extra.safetensors"


class TrainingModule(SteppingModule):
    """A subclass adds its parts in `__init__`, and its losses in `losses`."""

    def __init__(self, bundle: Bundle, config: Config) -> None:
        super().__init__(config)
        self.loss_weights = {
            "reply_loss": config.optim.reply_weight,
            "emotion_loss": config.optim.emotion_weight,
        }
        self.bundle, self.network = bundle, bundle.network.train()
        self.hidden_size = self.network.hidden_size
        if config.hardware.checkpoint_activations:
            self.network.generator.checkpoint_activations()
            if self.network.emotion_encoder:
                self.network.emotion_encoder.text.checkpoint_activations()
        if config.hardware.compile:
            self.network.generator.compile_layers()
        self.samples: Sequence[Tree] = ()  # answered after each validation, for W&B
        self.emphasis: Emphasis | None = None
        self._tally = Tally()
        self._validated: list[LabelEntry] = []

    def losses(self, batch: Batch, output: Output, step: Step) -> dict[str, Tensor]:
        """A micro-batch's part of each mean loss: a sum over `batch`, divided by a count in `step`."""
        return {
            "reply_loss": output.token_losses.sum() / max(1, step.targets),
            "emotion_loss": emotion_losses(output.emotion_logits, batch.label).sum() / max(1, step.labels),
        }

    def micro_batch_losses(self, batch: Batch, step: Step) -> dict[str, Tensor]:
        return self.losses(batch, self.network(batch, self.emphasis(batch) if self.emphasis else None), step)

    def rated_parameters(self) -> list[tuple[float, nn.Parameter]]:
        settings, generator = self.config.optim, self.network.generator
        embeddings = generator.input_embeddings.weight
        rates = {p: settings.word_lr if p is embeddings else settings.lr for p in generator.parameters()}
        if self.network.emotion_encoder:
            rates |= dict.fromkeys(self.network.emotion_encoder.text.parameters(), settings.encoder_lr)
        rates |= {p: settings.new_lr for p in self.parameters() if p not in rates}
        return [(rate, parameter) for parameter, rate in rates.items() if parameter.requires_grad]

    def save_model(self, folder: Path) -> None:
        """A subclass's parts lie apart, so that the model loads without its class."""
        if extra := {
            key: value for key, value in self.state_dict().items() if not key.startswith("network.")
        }:
            save_weights(
                {key: value.clone().contiguous() for key, value in extra.items()}, folder / EXTRA_WEIGHTS
            )
        save_bundle(self.bundle, folder)

    def on_validation_epoch_start(self) -> None:
        self.bundle.temperature = 1.0  # so that no figure depends on an earlier validation

    @curing_out_of_memory(SMALLER_BATCHES)
    def validation_step(self, share: list[Batch], batch_idx: int = 0) -> None:
        for batch in share:
            self._tally.score(Answering(self.bundle, batch, self.config.decode))

    def on_validation_epoch_end(self) -> None:
        tally, self._tally = Tally.join(ranks.gather(self._tally)), Tally()
        self._validated, scored = tally.ledger.labels, tally.figures()
        figures = {name: value for name in VALID_FIGURES if (value := scored.get(name)) is not None}
        losses = {name: figures.get(name, 0) for name in LOSSES}
        self.bundle.temperature, calibrated = tally.calibration()
        if self.network.emotion_encoder or self.bundle.labels_only:
            # Such a head grows overconfident long before it stops improving.
            losses["emotion_loss"] = calibrated
        self.report(self.weigh(losses), figures)

    def validation_extras(self, with_samples: bool) -> dict[str, Any]:
        extras: dict[str, Any] = {}
        if with_samples and self.samples:
            replies = answer_trees(self.bundle, self.samples, self.config.decode, self.config.seed)
            branches = (branch for tree in self.samples for branch in tree.branches)
            extras["samples"] = [*map(_sample_row, branches, replies)]
        if pairs := Counter((entry.label, entry.predicted) for entry in self._validated):
            labels = self.network.labels
            extras["confusion"] = {
                "labels": labels,
                "counts": [[pairs[a, b] for b in labels] for a in labels],
            }
        return extras


def _sample_row(branch: Branch, reply: Reply) -> dict[str, str | None]:
    turns = branch.dialogue.turns[: branch.answers + 1]
    return reply_row(branch.id, reply) | {
        "controls": ", ".join(reply.controls.values()),
        "labelled_emotion": turns[-1].emotion,
        "context": "\n".join(f"{turn.speaker}: {turn.text}" for turn in turns),
        "reference": branch.reference,
    }
