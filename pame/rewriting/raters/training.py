"""`pame empathy` and `pame acts`: training and evaluating the two raters."""

import json
import logging
import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from pame.config import Config, file_layers, flatten, given_layers, merge
from pame.distributed.trainer import check_validation_interval
from pame.errors import UserError
from pame.io.atomic import write_text
from pame.io.hub import load_model, loading
from pame.io.paths import with_home
from pame.rewriting.corpora.empathic_conversations import TOP_SCORE, EmpathicConversations
from pame.rewriting.corpora.sentences import SentenceCorpus
from pame.rewriting.corpora.switchboard import Switchboard
from pame.rewriting.raters.data import SentenceDataModule
from pame.rewriting.raters.module import RaterModule, columns, rater_figures
from pame.runs.run import Run
from pame.runs.settings import anchor_paths
from pame.sentence_models.trained import FORMAT, ActClassifier, EmpathyScorer
from pame.training.fitting import Job, Prepared, fit

CORPORA: dict[str, type[SentenceCorpus]] = {"empathy": EmpathicConversations, "acts": Switchboard}
_FAMILY = ("roberta", "xlm-roberta", "camembert")
_SETTINGS = re.compile(
    r"seed|(run|trainer|wandb|checkpoint)\.|model\.(base|dropout)"
    r"|data\.(root|batch_size|(train|valid)_dialogues)"
    r"|optim\.(?!(reply|emotion)_weight$)|hardware\.(?!compile$)"
)

log = logging.getLogger(__name__)


def train_rater(kind: str, configs: Sequence[str], overrides: Sequence[str]) -> Run:
    base = file_layers(kind)
    config, before = merge([*base, *given_layers(configs, overrides, kind)]), flatten(asdict(merge(base)))
    for key, value in flatten(asdict(config)).items():
        if value != before.get(key) and not _SETTINGS.match(key):
            raise UserError(f"{key} is a setting of the dialogue model, and not of `pame {kind} train`.")
    anchor_paths(config)
    run = Run(with_home(config.run.dir or ""))
    return fit(Job(kind, config, run, partial(_prepare, kind), columns(CORPORA[kind].labels)))


def evaluate_rater(kind: str, name: str, split: str, root: Path | None) -> dict[str, float]:
    """The classifier is scored on Switchboard's 41 tags, with no threshold. A run keeps the figures."""
    run, rater = Run(Path(name)), EmpathyScorer(name) if kind == "empathy" else ActClassifier(name)
    if root is None and run.record.exists() and (used := merge(run.settings()).data.root):
        root = Path(used)
    corpus = CORPORA[kind](root)
    sentences = corpus.read(split)
    targets = [sentence.target for sentence in sentences]
    if kind == "acts":  # another's model may order its labels otherwise, or lack some
        places = {label: number for number, label in enumerate(rater.labels)}
        targets = [places.get(corpus.labels[int(target)], -1) for target in targets]
    figures = rater_figures(rater.logits([sentence.text for sentence in sentences]), torch.tensor(targets))
    figures["sentences"] = len(sentences)
    if run.record.exists():
        write_text(run.folder / split / "metrics.json", json.dumps(figures, indent=2) + "\n")
    return figures


def _prepare(kind: str, config: Config, run: Run, trainer: Trainer) -> Prepared:
    corpus = CORPORA[kind](Path(config.data.root) if config.data.root else None)
    torch.manual_seed(config.seed)
    model, tokenizer = _from_base(config, corpus.labels)
    data = SentenceDataModule(corpus, tokenizer, config)
    train = data.examples["train"]
    if len(corpus.labels) == 1:
        model.config.pame_top_score = TOP_SCORE
        model.classifier.out_proj.bias.data[0] = statistics.fmean(target for _, target in train)
    check_validation_interval(trainer, math.ceil(len(train) / config.data.batch_size))
    log.info("%s: %s sentences to train on, in %s.", corpus.name, f"{len(train):,}", trainer.precision)
    return Prepared(RaterModule(model, tokenizer, config), data, data.digest(), {"sentences": len(train)})


def _from_base(config: Config, labels: Sequence[str]) -> tuple[Any, Any]:
    with loading("RoBERTa", config.model.base, "Check model.base.") as source:
        if AutoConfig.from_pretrained(source).model_type not in _FAMILY:
            raise UserError(f"model.base: '{config.model.base}' is no RoBERTa. Try FacebookAI/roberta-base.")
        model = load_model(
            AutoModelForSequenceClassification,
            source,
            needs=lambda key: not key.startswith("classifier."),
            attn_implementation="sdpa",
            id2label=dict(enumerate(labels)),
            label2id={label: number for number, label in enumerate(labels)},
            hidden_dropout_prob=config.model.dropout,
            attention_probs_dropout_prob=0.0,
        )
        model.config.pame_format = FORMAT
        longest = model.config.max_position_embeddings - model.config.pad_token_id - 1
        return model, AutoTokenizer.from_pretrained(source, model_max_length=longest)
