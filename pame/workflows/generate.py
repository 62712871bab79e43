"""`pame generate`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pame.data_modules.module import tree_loader
from pame.dialogue import Dialogue
from pame.evaluation.answering import AnsweringModule, Reply
from pame.model.bundle import Bundle
from pame.training.trainer import make_trainer
from pame.workflows.settings import inference_config

log = logging.getLogger(__name__)


def generate(folder: Path, dialogues: Sequence[Dialogue], overrides: Sequence[str] = ()) -> list[Reply]:
    """An answer to each dialogue's last turn."""
    config = inference_config(folder, overrides)
    bundle = Bundle.load(folder)
    if any(turn.media for dialogue in dialogues for turn in dialogue.turns):
        log.warning("This version reads no clips or images, so the replies come from the text alone.")
    # The emotion is always predicted, so labels from any set may stand in the input.
    unlabelled = [replace(d, turns=tuple(replace(turn, emotion=None) for turn in d.turns)) for d in dialogues]
    trees = bundle.encoder.encode(unlabelled, lambda dialogue: [len(dialogue.turns)])
    module = AnsweringModule(bundle, config.decode, config.seed)
    make_trainer(config.trainer).predict(
        module, tree_loader(trees, config.decode.batch_size), return_predictions=False
    )
    return module.replies
