"""Evaluating a run, for Python and for the command."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger

from pame.config import Config, flatten, listed, merge, refuse_safety_settings
from pame.cpu import keep_freed_memory
from pame.data_modules.attached import attached
from pame.data_modules.corpora import open_corpus
from pame.data_modules.corpus import Corpus, known_split
from pame.data_modules.in_memory import (
    IN_MEMORY,
    Data,
    GivenDialogues,
    HeldOutDialogues,
    read_data,
    saved_corpus,
)
from pame.data_modules.loaders import ScoringLoader
from pame.data_modules.module import DialogueDataModule
from pame.data_modules.selection import scored_dialogues
from pame.data_modules.streams import checked_own_stream
from pame.dialogue import AUDIO, VISION, Dialogue
from pame.distributed import ranks
from pame.distributed.launch import SAME_FILES, all_ranks
from pame.distributed.launchers import APART, launcher_layout
from pame.distributed.trainer import lone_trainer, make_trainer, quiet_lightning
from pame.encoding.long_turns import fit_turns
from pame.encoding.tree import Branch, Tree
from pame.errors import SMALLER_BATCHES, UserError, curing_out_of_memory, suggest
from pame.evaluation.card import write_card
from pame.evaluation.metrics import place_of
from pame.evaluation.module import EvaluationModule
from pame.evaluation.origin import (
    METRICS,
    PRECISION,
    SETTINGS,
    Origin,
    dialogues_digest,
    digest_of,
    labels_digest,
    scoring_settings,
)
from pame.evaluation.report.steering import FILE as STEERING
from pame.evaluation.shuffling import SIGNALS, NothingToShuffle, shuffle_inputs, why_absent
from pame.evaluation.steering import measure_steering
from pame.features.media import require_most
from pame.features.stream import Stream
from pame.inference.loading import answering_precision, answering_trainer, load_for_answering
from pame.inference.perception import UNHEARD, Perception
from pame.inference.reply import reply_row
from pame.io.atomic import write_text
from pame.io.paths import Name, with_home
from pame.model.bundle import Bundle
from pame.runs.held_out import require_held_out
from pame.runs.model_files import model_digest
from pame.runs.run import Run
from pame.runs.saved_model import read_manifest, read_senses
from pame.runs.settings import inference_config

CONTEXTS = 100
_DECIDE_FIGURES = ("seed", "data", "decode", "trainer")

log = logging.getLogger(__name__)


def results_folder(run: Path, split: str, shuffle: str | None = None) -> Path:
    return run / split / f"shuffled-{shuffle}" if shuffle else run / split


def is_current(run: Path, split: str, shuffle: str | None, wanted: Origin) -> bool:
    """Whether it is stored, of the run's weights and as `wanted`. A control has to match its plain result."""
    try:
        origin = Origin.of(path := results_folder(run, split, shuffle) / METRICS)
    except UserError:
        return False
    if shuffle and is_current(run, split, None, wanted):
        wanted = Origin.of(run / split / METRICS)
    return path.exists() and not (origin.is_stale(run) or origin.conflicts(wanted))


def evaluate(
    run: Name,
    *settings: str,
    split: str = "test",
    shuffle: str | None = None,
    steering: bool = False,
    contexts: int = CONTEXTS,
    data: Data | None = None,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
) -> dict[str, Any]:
    """Score a run on a split, and write its figures, replies and settings under the split's name.

    With `steering`, measure instead how often each control is obeyed, on so many `contexts`.
    """
    if (steering and shuffle) or (contexts != CONTEXTS and not steering) or contexts < 1:
        raise UserError("--steering goes without --shuffle, and --contexts, from 1, only with --steering.")
    shuffle = "pictures" if shuffle == VISION else shuffle
    known_split(split)
    folder, (name, given) = with_home(run), read_data(data)
    settings += (f"data.name={json.dumps(name, ensure_ascii=False)}",) if name else ()
    config = inference_config(folder, settings)
    refuse_safety_settings(config)
    signals = [*dict.fromkeys([*SIGNALS, AUDIO, *read_senses(read_manifest(folder)[1]).own])]
    if shuffle not in (None, *signals):
        raise UserError(f"--shuffle is '{shuffle}'. {suggest(str(shuffle), signals)}")
    if not Run(folder).record.exists() and not any(item.startswith("data.name=") for item in settings):
        raise UserError(f"{folder} is a model without its run. Name the corpus with data.name=DATASET.")
    job = _Evaluation(folder, config, split, shuffle, given, listed(callbacks), listed(loggers))
    return job.steer(contexts) if steering else job.run()


@dataclass
class _Evaluation:
    """It is sent to the other ranks."""

    folder: Path
    config: Config
    split: str
    shuffle: str | None
    given: GivenDialogues | None
    callbacks: Sequence[Callback]
    loggers: Sequence[Logger]

    @quiet_lightning()
    def run(self) -> dict[str, Any]:
        folder, config, split, shuffle = self.folder, self.config, self.split, self.shuffle
        results = results_folder(folder, split, shuffle)
        # Starting a second GPU takes longer than scoring on one.
        defaults = {"devices": "auto" if launcher_layout() else 1, "default_root_dir": folder}
        trainer = make_trainer(defaults | answering_trainer(config), self.callbacks, self.loggers)
        if trainer.limit_test_batches == 0:
            raise UserError(
                "trainer.limit_test_batches=0 leaves nothing to score. Raise it, or leave it out."
            )
        with all_ranks(trainer, self.run):
            asked = {"RUN": str(folder), "--split": split, "--shuffle": shuffle}
            ranks.require_same(asked | flatten(asdict(config)), APART)
            with ranks.together():
                bundle, data, origin = self._prepare(trainer)
            ranks.require_same({"the data": origin.inputs, "the weights": origin.weights}, SAME_FILES)
            if shuffle:
                if reason := why_absent(shuffle, bundle, data.trees[split]):
                    raise NothingToShuffle(f"There is no {shuffle} control for {folder}: {reason}.")
                shuffle_inputs(shuffle, bundle, data.trees[split], config.seed)
            groups: dict[str | None, list[Tree]] = {}
            for tree in data.trees[split]:
                groups.setdefault(data.corpus.group(tree.dialogue), []).append(tree)
            module = EvaluationModule(bundle, config, list(groups), shuffle == "emotion")
            place = ranks.rank(), ranks.world_size()
            loaders = [ScoringLoader(trees, config.decode.batch_size, *place) for trees in groups.values()]
            with curing_out_of_memory(SMALLER_BATCHES):
                trainer.test(module, loaders, verbose=False)
            with ranks.together():
                if ranks.is_leader():
                    if self._still_has(origin):
                        with origin.storing(results / METRICS, module.figures):
                            _write(results, module, data.splits[split], config, origin.settings[PRECISION])
                        write_card(Run(folder))
                    self._log(module.figures)
        return module.figures

    def steer(self, contexts: int) -> dict[str, Any]:
        trainer = lone_trainer("--steering", answering_trainer(self.config))
        bundle, data, origin = self._prepare(trainer)
        if not any(tree.branches for tree in data.trees[self.split]):
            raise UserError(f"--steering needs replies, and {self.folder} scores only labels.")
        with trainer.precision_plugin.forward_context(), curing_out_of_memory(SMALLER_BATCHES):
            figures, rows = measure_steering(bundle, data, self.split, contexts)
        if self._still_has(origin):
            with origin.storing(path := self.folder / self.split / STEERING, figures):
                write_replies(path.parent, rows)
        return figures

    def _still_has(self, origin: Origin) -> bool:
        if not (is_same := model_digest(self.folder) == origin.weights):
            log.warning(
                "Warning: the weights in %s were replaced meanwhile. These figures are of the earlier ones, "
                "and are not stored. Evaluate again when training is over.",
                self.folder,
            )
        return is_same

    def _prepare(self, trainer: Trainer) -> tuple[Bundle, DialogueDataModule, Origin]:
        run, config, split, weights = Run(self.folder), self.config, self.split, model_digest(self.folder)
        keep_freed_memory(trainer.strategy.root_device)
        bundle = load_for_answering(self.folder, config, trainer.strategy.root_device)
        if model_digest(self.folder) != weights:
            raise UserError(
                f"The weights in {self.folder} were replaced while they were read. Evaluate again."
            )
        if self.given:
            corpus: Corpus = HeldOutDialogues(self.given).replied_by(config.data.replies_by)
        elif config.data.name == IN_MEMORY:
            corpus = saved_corpus(run.given_dialogues, config.data)
        else:
            corpus = open_corpus(
                config.data, media=bundle.network.settings.vision or bundle.senses.hears_clips
            )
        uncut = scored_dialogues(corpus, split, config.data)
        require_held_out(run, split, uncut)
        dialogues = fit_turns(bundle.encoder, uncut, f"The {split} split", config.data.cut_long_turns)
        _warn_of_mismatches(self.folder, bundle, corpus, config)
        streams = {split: self._streams(bundle, corpus, dialogues)}
        data = DialogueDataModule(
            corpus, {split: dialogues}, streams, bundle.encoder, config, labels_only=bundle.labels_only
        )
        in_bf16 = answering_precision(self.folder, config, trainer.strategy.root_device) == "bf16-mixed"
        settings = scoring_settings(config) | {PRECISION: "bf16-mixed" if in_bf16 else trainer.precision}
        if bundle.network.settings.lora_rank:
            settings["model.bits"] = config.model.bits
        if bundle.network.settings.chat_template:
            settings["model.system_prompt"] = config.model.system_prompt
        inputs = digest_of(_inputs(data, split))
        return (
            bundle,
            data,
            Origin(weights, dialogues_digest(uncut), inputs, settings, labels=labels_digest(uncut)),
        )

    def _streams(self, bundle: Bundle, corpus: Corpus, dialogues: Sequence[Dialogue]) -> dict[str, Stream]:
        with closing(Perception(bundle, self.config)) as perception:
            for store in perception.stores.values():
                require_most(dialogues, store.sense)
            for note in perception.unperceived(dialogues):
                if corpus.heard_unasked or note != UNHEARD:
                    log.warning("%s", note)
            for name in attached(self.config.data).keys() - bundle.senses.widths.keys():
                if bundle.network.settings.takes(name):
                    raise UserError(f"data.features.{name}: the model was not trained with it. Leave it out.")
            streams = {
                name: checked_own_stream(name, corpus, self.split, dialogues, self.config.data, width)
                for name, width in perception.own.items()
            } | perception.stored(corpus.name, corpus.shelf(self.split), dialogues)
        for name in (name for name, stream in streams.items() if not stream.by_turn):
            what, hint = ("pictures", corpus.media_hint) if name == VISION else (name, "")
            log.warning("Warning: the model was trained with %s, and is scored without. %s", what, hint)
        return streams

    def _log(self, figures: dict[str, Any]) -> None:
        flat = flatten(figures, f"{self.split}_")
        for logger in self.loggers:
            logger.log_metrics({name: value for name, value in flat.items() if value is not None})
            logger.finalize("success")


def _inputs(data: DialogueDataModule, split: str) -> Iterator[bytes]:
    """With what the data's own digest lacks: given letters, and what pictures and sound were encoded as."""
    yield data.digest().encode()
    yield repr([turn.personality for dialogue in data.splits[split] for turn in dialogue.turns]).encode()
    for name in sorted(data.streams[split].keys() & {AUDIO, VISION}):
        yield from (vectors().numpy().tobytes() for vectors in data.streams[split][name].by_turn.values())


def _write(
    folder: Path, module: EvaluationModule, dialogues: Sequence[Dialogue], config: Config, precision: str
) -> None:
    """In the corpus's order."""
    order = {dialogue.id: number for number, dialogue in enumerate(dialogues)}

    def place(id: str) -> tuple[int, int | None]:
        dialogue, index = place_of(id)
        return order[dialogue], index

    ledger, replies = module.whole.ledger, sorted(module.whole.replies, key=lambda pair: place(pair[0].id))
    write_replies(folder, [reply_row(branch.id, reply) | turn_fields(branch) for branch, reply in replies])
    ledger.replies.sort(key=lambda entry: place(entry.id))
    ledger.labels.sort(key=lambda entry: place(entry.id))
    ledger.save(folder)
    settings = {key: value for key, value in asdict(config).items() if key in _DECIDE_FIGURES}
    settings["trainer"]["precision"] = precision
    if module.network.settings.chat_template:
        settings["model"] = {"system_prompt": config.model.system_prompt}
    if module.network.settings.lora_rank:
        settings.setdefault("model", {})["bits"] = config.model.bits
    write_text(folder / SETTINGS, json.dumps(settings, indent=2) + "\n")


def write_replies(folder: Path, rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        write_text(
            folder / "replies.jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        )
    else:
        (folder / "replies.jsonl").unlink(missing_ok=True)


def _warn_of_mismatches(folder: Path, bundle: Bundle, corpus: Corpus, config: Config) -> None:
    if corpus.labels and (extra := set(bundle.network.labels) - set(corpus.labels)):
        log.warning(
            "Warning: the corpus lacks %s, so they count as wrong.", ", ".join(map(repr, sorted(extra)))
        )
    trained_on = merge(Run(folder).settings()).data.name if Run(folder).record.exists() else config.data.name
    if config.data.name != trained_on or isinstance(corpus, HeldOutDialogues):
        log.warning("Warning: figures for %s will replace any of this split in %s.", corpus.name, folder)


def turn_fields(branch: Branch) -> dict[str, Any]:
    """What a row of replies.jsonl says of the turn, whoever replied."""
    context = branch.dialogue.turns[: branch.answers + 1]
    return {
        "context": [{"speaker": turn.speaker, "text": turn.text} for turn in context],
        "reference": branch.reference,
    }
