"""`pame evaluate` and `pame baseline`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pame.config import file_layers, merge, override_layers
from pame.data_modules.corpus import known_split
from pame.data_modules.module import DialogueDataModule, configured_corpus, scored_replies, tree_loader
from pame.encoding.tree import Pictures
from pame.errors import UserError
from pame.evaluation.answering import AnsweringModule, Reply
from pame.evaluation.baselines import majority_class, untuned_perplexity
from pame.evaluation.metrics import Figures
from pame.files.atomic import write_text
from pame.model.bundle import Bundle
from pame.model.gpt2 import load_base
from pame.training.run import Run
from pame.training.trainer import make_trainer
from pame.workflows.settings import inference_config


def evaluate(
    folder: Path, split: str = "test", overrides: Sequence[str] = (), pictures: Pictures | None = None
) -> Figures:
    """Score a run on a split, and write `metrics.json` and `replies.jsonl` under the split's name."""
    known_split(split)
    config = inference_config(folder, overrides)
    bundle = Bundle.load(folder)
    if not Run(folder).record.exists() and not any(item.startswith("data.name=") for item in overrides):
        raise UserError(f"{folder} is a model without its run. Name the corpus with data.name=DATASET.")
    trainer = make_trainer(config.trainer)
    module = AnsweringModule(bundle, config.decode, config.seed)
    trees = DialogueDataModule(configured_corpus(config.data), bundle.encoder, config, pictures).trees(split)
    trainer.test(module, tree_loader(trees, config.decode.batch_size), verbose=False)
    figures = module.figures()
    rows = (json.dumps(_row(reply), ensure_ascii=False) + "\n" for reply in module.replies)
    write_text(folder / split / "replies.jsonl", "".join(rows))
    write_text(folder / split / "metrics.json", json.dumps(figures, indent=2) + "\n")
    return figures


def baseline(dataset: str, split: str, configs: Sequence[str] = (), overrides: Sequence[str] = ()) -> Figures:
    """Perplexities of the untuned `model.base`, and emotion figures of the majority class."""
    config = merge([layer for name in configs for layer in file_layers(name)] + override_layers(overrides))
    corpus = configured_corpus(replace(config.data, name=dataset))
    dialogues = corpus.read(known_split(split))
    emotion = majority_class(corpus.read("train"), dialogues, corpus.labels)
    generator, tokenizer = load_base(config.model, own_depth=True)
    progress = tqdm(dialogues, "Scoring", unit="dialogue", disable=None)
    scored = untuned_perplexity(
        generator.eval(), tokenizer, progress, lambda d: scored_replies(corpus, d, config.data)
    )
    return scored | emotion


def _row(reply: Reply) -> dict[str, Any]:
    branch = reply.branch
    context = branch.dialogue.turns[: branch.answers + 1]
    return reply.to_json(branch.id) | {
        "context": [{"speaker": turn.speaker, "text": turn.text} for turn in context],
        "reference": branch.reference,
    }
