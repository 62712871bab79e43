"""`pame demo`: the whole job in miniature, on the bundled corpora."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from pame.config import merge, override_layers
from pame.dialogue import Dialogue, Turn
from pame.evaluation.answering import Reply
from pame.evaluation.metrics import Figures
from pame.training.run import Run
from pame.workflows.evaluate import evaluate
from pame.workflows.generate import generate
from pame.workflows.settings import training_config
from pame.workflows.train import train

log = logging.getLogger(__name__)

OPENINGS = (
    "They offered me the job this morning! I'm so happy!",
    "My old dog died last night. I miss him so much.",
    "Someone stole my bike again. I am furious!",
    "I have surgery tomorrow and I'm really scared.",
)


def demo(
    folder: Path, configs: Sequence[str] = (), overrides: Sequence[str] = ()
) -> tuple[Figures, list[Reply]]:
    log.info("The demo's corpora are small and model-written: it shows the steps, not the quality.")
    parent = None
    for stage, dataset in (("pretrain", None), ("finetune", "sample")):
        run = Run(folder / stage)
        if run.finished and not merge(override_layers(overrides)).run.overwrite:
            log.info("%s is finished already. Add run.overwrite=true to train it again.", run.folder)
        else:
            start = f"init_from={json.dumps(parent)}"  # quoted, or null
            config = training_config(stage, dataset, ["demo", *configs], [*overrides, start])
            config.run.dir = str(run.folder)
            train(stage, config)
        parent = str(run.folder)
    dialogues = [Dialogue(str(number), (Turn("Ana", text),)) for number, text in enumerate(OPENINGS, start=1)]
    return evaluate(run.folder), generate(run.folder, dialogues)
