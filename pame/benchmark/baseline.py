"""`pame baseline`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pame.benchmark.finetuning import finetune_plain
from pame.benchmark.untrained import majority_class, plain_losses, templated_tally
from pame.config import Config
from pame.data_modules.corpora import open_corpus
from pame.data_modules.corpus import known_split
from pame.data_modules.selection import scored_dialogues, scored_replies
from pame.distributed.trainer import check_trainer_keys
from pame.encoding.long_turns import fit_turns
from pame.encoding.tree import TreeEncoder
from pame.errors import UserError
from pame.evaluation.evaluate import turn_fields, write_replies
from pame.evaluation.ledger import Ledger
from pame.evaluation.metrics import Figures, class_figures, label_measures, loss_figures, values
from pame.evaluation.origin import METRICS, Origin, dialogues_digest, digest_of, scoring_settings
from pame.model.backbones.loading import load_base
from pame.model.build import from_base
from pame.personality.indicator import Indicator
from pame.runs.model_files import find_model
from pame.runs.run import Run


def baseline(
    config: Config, split: str, out: Path | None = None, finetune: bool = False, answers: bool = False
) -> dict[str, Any]:
    """Perplexities of `model.base`, untuned or fine-tuned, and the emotion figures of the majority class.

    If it `answers`, the base's own replies are stored too.
    """
    if answers and not (out and config.model.chat_template and not finetune):
        raise UserError(
            "--replies is for an untuned chat model. Give `-c chat` and --out, and no --finetune."
        )
    if out and (Run(out).record.exists() or find_model(out)):
        raise UserError(f"{out} holds a run, whose figures this would replace. Choose another --out.")
    corpus = open_corpus(config.data, media=False)
    dialogues = scored_dialogues(corpus, known_split(split), config.data)
    labels = majority_class(corpus.read("train"), dialogues)
    cost: Figures = {}
    rows: list[dict[str, Any]] = []
    if out:
        (out / split).mkdir(parents=True, exist_ok=True)  # so that a bad --out does not wait for the training
    replies = partial(scored_replies, corpus, settings=config.data)
    fitted = partial(
        fit_turns, dialogues=dialogues, source=f"The {split} split", cuts=config.data.cut_long_turns
    )
    if config.model.chat_template and not finetune:
        bundle = from_base(replace(config.model, lora_rank=None, personality=False), corpus.labels)
        generator = bundle.network.generator
        tally = templated_tally(bundle, corpus, config, fitted(bundle.encoder), replies, answers)
        losses = tally.ledger.replies
        # Its emotion and type would be those of untrained parts.
        rows = [
            {"id": branch.id, "reply": reply.text, "cut_off": reply.cut_off} | turn_fields(branch)
            for branch, reply in tally.replies
        ]
    else:
        generator, tokenizer = load_base(replace(config.model, lora_rank=None), as_released=True)
        positions = generator.shape.max_positions
        encoder = TreeEncoder(tokenizer, Indicator.load(), corpus.labels, positions, config.model.speakers)
        scored = fitted(encoder)
        if finetune:
            if generator.origin:
                raise UserError(
                    "--finetune is for GPT-2. Leave it out, or leave out `-c chat` and model.base."
                )
            check_trainer_keys(config.trainer)
            generator, seconds = finetune_plain(corpus, config, encoder, generator.shape)
            cost = {"training_seconds": round(seconds, 1)}
        losses = plain_losses(generator.eval(), tokenizer, scored, replies)
    figures: dict[str, Any] = (
        loss_figures(losses) | {"labelled": len(labels)} | values(label_measures(labels))
    )
    figures |= cost | class_figures(labels)
    if out:
        weights = digest_of(
            p.detach().cpu().flatten().view(torch.uint8).numpy().tobytes() for p in generator.parameters()
        )
        settings = {
            f"data.{key}": getattr(config.data, key) for key in ("speaker_changes_only", "test_dialogues")
        } | (scoring_settings(config) if answers else {})
        origin = Origin(weights, dialogues_digest(dialogues), None, settings, config.model.base)
        with origin.storing(out / split / METRICS, figures):
            Ledger(losses, labels).save(out / split)
            write_replies(out / split, rows)
    return figures
