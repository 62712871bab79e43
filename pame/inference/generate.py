"""`pame generate` and `pame label`: a file of dialogues -> replies or labels, a batch at a time."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from pame.config import refuse_safety_settings
from pame.cpu import keep_freed_memory
from pame.data_modules.user_corpus import WHOLE
from pame.dialogue import Dialogue
from pame.distributed.trainer import lone_trainer
from pame.encoding.long_turns import TurnFitter, too_long
from pame.errors import UserError
from pame.features.stream import Streams
from pame.inference.answering import answer_trees
from pame.inference.controls import as_understood, read_controls, warn_if_labels_only
from pame.inference.labelling import Label, label_trees
from pame.inference.loading import answering_trainer, load_for_answering
from pame.inference.perception import Perception
from pame.inference.question import for_reply
from pame.inference.reply import Reply
from pame.io.dialogue_table import stream_dialogues
from pame.io.disk_dict import DiskDict
from pame.runs.settings import inference_config
from pame.safety.guard import RiskGuard

log = logging.getLogger(__name__)


def generate(
    folder: Path, file: Path, overrides: Sequence[str] = ()
) -> Iterator[list[tuple[Dialogue, Reply]]]:
    """An answer to the last turn of each dialogue."""
    reading = _Reading(folder, file, overrides, answers=True)
    bundle, config = reading.bundle, reading.config
    warn_if_labels_only(bundle)
    with closing(DiskDict()) as asked:
        for dialogues, streams in reading.batches():
            trees = bundle.encoder.encode(dialogues, lambda dialogue: [len(dialogue.turns)], streams, asked)
            with reading.trainer.precision_plugin.forward_context():
                replies = answer_trees(bundle, trees, config.decode, config.seed)
            yield list(zip(dialogues, replies, strict=True))


def label(folder: Path, file: Path, overrides: Sequence[str] = ()) -> Iterator[list[Label]]:
    """What the model perceives in every turn."""
    reading = _Reading(folder, file, overrides, answers=False)
    for dialogues, streams in reading.batches():
        trees = reading.bundle.encoder.encode(dialogues, lambda _: (), streams, every_turn=True)
        with reading.trainer.precision_plugin.forward_context():
            labels = label_trees(reading.bundle, trees, reading.config.decode.batch_size)
        yield labels


class _Reading:
    """A model and a file for it. A file is checked whole first, and a pipe as it comes."""

    def __init__(self, folder: Path, file: Path, overrides: Sequence[str], answers: bool) -> None:
        self.file, self.answers, self.config = file, answers, inference_config(folder, overrides)
        if any(item.startswith("data.features") for item in overrides):
            raise UserError(f"data.features is for a corpus. In {file}, each turn names its own `features`.")
        if not answers:
            refuse_safety_settings(self.config)
        self.trainer = lone_trainer("`generate`" if answers else "`label`", answering_trainer(self.config))
        device = self.trainer.strategy.root_device
        keep_freed_memory(device)
        self.bundle = load_for_answering(folder, self.config, device)
        self.perception = Perception(self.bundle, self.config)
        is_guarded = answers and self.config.safety.guard
        self.guard = RiskGuard.load(self.config.safety, device) if is_guarded else None
        self._told: set[str] = set()

    def batches(self) -> Iterator[tuple[list[Dialogue], Streams]]:
        count = sum(map(self._check, self._dialogues(quiet=False))) if self.file.is_file() else None
        shown, doing = (
            self.config.trainer.get("enable_progress_bar", True),
            "Answering" if self.answers else "Labelling",
        )
        progress = tqdm(
            self._dialogues(count is not None), doing, count, unit="dialogue", disable=None if shown else True
        )
        stream, size, limit = (
            iter(progress),
            self.config.decode.batch_size,
            self.trainer.limit_predict_batches,
        )
        most = limit if isinstance(limit, int) else count and int(limit * -(-count // size))
        fitter = self._fitter()
        with closing(self.perception):
            for read in islice(iter(lambda: list(islice(stream, size)), []), most):
                dialogues = self._screened(read)
                self._warn_of_unperceived(dialogues)
                stored = self.perception.stored(self.file.stem, WHOLE, dialogues, quiet=True)
                yield [*map(fitter.fit, dialogues)], self.perception.named(dialogues) | stored
        fitter.report()

    def _screened(self, dialogues: list[Dialogue]) -> list[Dialogue]:
        if self.guard:
            dialogues = self.guard.screen(dialogues)
            self.guard.forget()  # a file's dialogues do not come again, as a conversation's do
        return dialogues

    def _fitter(self) -> TurnFitter:
        return TurnFitter(self.bundle.encoder, str(self.file), self.config.data.cut_long_turns)

    def _dialogues(self, quiet: bool) -> Iterator[Dialogue]:
        """Without emotions, which are predicted."""
        read = stream_dialogues(self.file, self.config.data.columns, quiet, self.config.data.replies_by)
        for dialogue in map(for_reply, as_understood(self.bundle, read, quiet)) if self.answers else read:
            yield replace(dialogue, turns=tuple(replace(turn, emotion=None) for turn in dialogue.turns))

    def _check(self, dialogue: Dialogue) -> int:
        if self.guard and too_long(self.bundle.encoder, dialogue):  # which may be no mistake, once screened
            [dialogue] = self._screened([dialogue])
        bundle, dialogue = self.bundle, self._fitter().fit(dialogue)
        if self.answers:
            read_controls(bundle, dialogue.asked, f"{self.file}, dialogue {dialogue.id}: ")
        if bundle.network.settings.chat_template:  # its prompt may leave no room for the turns
            bundle.encoder.encode([dialogue], lambda asked: [len(asked.turns)] * self.answers)
        self.perception.named([dialogue], quiet=True)
        return 1

    def _warn_of_unperceived(self, dialogues: Sequence[Dialogue]) -> None:
        for note in self.perception.unperceived(dialogues):
            if note not in self._told:
                self._told.add(note)
                log.warning("%s", note)
