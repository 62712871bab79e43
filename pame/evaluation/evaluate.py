"""`pame evaluate`."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pame.config import Config, flatten, merge
from pame.data_modules.corpora import open_corpus
from pame.data_modules.corpus import Corpus, known_split
from pame.data_modules.loaders import ScoringLoader
from pame.data_modules.module import DialogueDataModule
from pame.data_modules.pictures import inference_pictures
from pame.dialogue import Dialogue
from pame.distributed import ranks
from pame.distributed.launch import SAME_FILES, all_ranks
from pame.distributed.launchers import APART, launcher_layout
from pame.distributed.trainer import make_trainer
from pame.encoding.tree import Tree
from pame.errors import SharedError, UserError, suggest
from pame.evaluation.card import write_card
from pame.evaluation.module import AnsweringModule, Reply
from pame.evaluation.shuffling import SIGNALS, shuffle_inputs, why_absent
from pame.features.media import require_most, with_media
from pame.io.atomic import write_text
from pame.model.bundle import Bundle, read_manifest
from pame.runs.held_out import require_held_out
from pame.runs.run import Run
from pame.runs.settings import inference_config
from pame.training.memory import SMALLER_BATCHES, curing_out_of_memory

_DECIDE_FIGURES = ("seed", "data", "decode", "trainer")

log = logging.getLogger(__name__)


class NothingToShuffle(SharedError):
    """The model or the split lacks the signal."""


def results_folder(run: Path, split: str, shuffle: str | None = None) -> Path:
    return run / split / f"shuffled-{shuffle}" if shuffle else run / split


def evaluate(
    folder: Path, split: str = "test", overrides: Sequence[str] = (), shuffle: str | None = None
) -> dict[str, Any]:
    """Score a run on a split, and write its figures, replies and settings under the split's name."""
    if shuffle not in (None, *SIGNALS):
        raise UserError(f"--shuffle is '{shuffle}'. {suggest(str(shuffle), SIGNALS)}")
    known_split(split)
    config = inference_config(folder, overrides)
    read_manifest(folder)
    if not Run(folder).record.exists() and not any(item.startswith("data.name=") for item in overrides):
        raise UserError(f"{folder} is a model without its run. Name the corpus with data.name=DATASET.")
    # Starting a second GPU takes longer than scoring on one.
    defaults = {"devices": "auto" if launcher_layout() else 1, "default_root_dir": folder}
    trainer = make_trainer(defaults | config.trainer)
    with all_ranks(trainer, evaluate, folder, split, overrides, shuffle):
        asked = {"RUN": str(folder), "--split": split, "--shuffle": shuffle}
        ranks.require_same(asked | flatten(asdict(config)), APART)
        with ranks.together():
            bundle, data = _prepare(folder, split, config)
            groups: dict[str | None, list[Tree]] = {}
            for tree in data.trees[split]:
                groups.setdefault(data.corpus.group(tree.dialogue), []).append(tree)
            names = [name for name in groups if name]
            module = AnsweringModule(bundle, config.decode, config.seed, names, shuffle == "emotion")
        ranks.require_same({"the data": data.digest()}, SAME_FILES)
        if shuffle:
            if reason := why_absent(shuffle, bundle, data.trees[split]):
                raise NothingToShuffle(f"There is no {shuffle} control for {folder}: {reason}.")
            shuffle_inputs(shuffle, data.trees[split], config.seed)
        loaders = [ScoringLoader(trees, config.decode.batch_size) for trees in groups.values()]
        with curing_out_of_memory(SMALLER_BATCHES):
            trainer.test(module, loaders, verbose=False)
    _write(results_folder(folder, split, shuffle), module, data.splits[split], config)
    write_card(Run(folder))
    return module.figures


def _write(folder: Path, module: AnsweringModule, dialogues: Sequence[Dialogue], config: Config) -> None:
    """In the corpus's order. The figures come last, so that the rest is there if they are."""
    order = {dialogue.id: number for number, dialogue in enumerate(dialogues)}

    def place(id: str) -> tuple[int, int]:
        dialogue, _, index = id.rpartition(":")
        return order[dialogue], int(index)

    replies = sorted(module.replies, key=lambda reply: place(reply.branch.id))
    rows = (json.dumps(_row(reply), ensure_ascii=False) + "\n" for reply in replies)
    write_text(folder / "replies.jsonl", "".join(rows))
    module.ledger.replies.sort(key=lambda entry: place(entry.id))
    module.ledger.labels.sort(key=lambda entry: place(entry.id))
    module.ledger.save(folder)
    settings = {key: value for key, value in asdict(config).items() if key in _DECIDE_FIGURES}
    write_text(folder / "settings.json", json.dumps(settings, indent=2) + "\n")
    write_text(folder / "metrics.json", json.dumps(module.figures, indent=2) + "\n")


def _prepare(folder: Path, split: str, config: Config) -> tuple[Bundle, DialogueDataModule]:
    bundle = Bundle.load(folder)
    corpus = open_corpus(config.data, media=bundle.network.settings.vision)
    dialogues = corpus.read(split)
    require_held_out(Run(folder), split, dialogues)
    if bundle.vision:
        require_most(dialogues)
    _warn_of_mismatches(folder, bundle, corpus, dialogues, config)
    pictures = inference_pictures(bundle, corpus.name, corpus.shelf(split), dialogues, config.vision)
    return bundle, DialogueDataModule(corpus, {split: dialogues}, {split: pictures}, bundle.encoder, config)


def _warn_of_mismatches(
    folder: Path, bundle: Bundle, corpus: Corpus, dialogues: Sequence[Dialogue], config: Config
) -> None:
    if bundle.vision and not any(with_media(dialogues)):
        log.warning(
            "Warning: the model was trained with pictures, and is scored without. %s", corpus.media_hint
        )
    if corpus.labels and (extra := set(bundle.network.labels) - set(corpus.labels)):
        log.warning(
            "Warning: the corpus lacks %s, so they count as wrong.", ", ".join(map(repr, sorted(extra)))
        )
    if Run(folder).record.exists() and config.data.name != merge(Run(folder).settings()).data.name:
        log.warning("Warning: figures for %s will replace any of this split in %s.", corpus.name, folder)


def _row(reply: Reply) -> dict[str, Any]:
    branch = reply.branch
    context = branch.dialogue.turns[: branch.answers + 1]
    return reply.to_json(branch.id) | {
        "context": [{"speaker": turn.speaker, "text": turn.text} for turn in context],
        "reference": branch.reference,
    }
