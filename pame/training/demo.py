"""`pame demo`: the whole job in miniature, on the bundled corpora."""

import json
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pame.config import DataConfig, merge, override_layers
from pame.data_modules.corpora import open_corpus
from pame.data_modules.faces import write_with_faces
from pame.dialogue import SPLITS, Dialogue, Turn
from pame.evaluation.evaluate import evaluate
from pame.inference.generate import generate
from pame.inference.reply import Reply
from pame.runs.run import Run
from pame.training.stages import finetune, pretrain

log = logging.getLogger(__name__)

OPENINGS = {
    "joy": "They offered me the job this morning! I'm so happy!",
    "sadness": "My old dog died last night. I miss him so much.",
    "anger": "Someone stole my bike again. I am furious!",
    "fear": "I have surgery tomorrow.",
}


def demo(
    folder: Path, configs: Sequence[str] = (), overrides: Sequence[str] = ()
) -> tuple[dict[str, Any], list[tuple[Dialogue, Reply]]]:
    corpus, sample = folder / "faces", open_corpus(DataConfig("sample"))
    for split in SPLITS:
        write_with_faces(corpus / f"{split}.jsonl", sample.read(split))
    parent = None
    for stage, train in (("pretrain", partial(pretrain, None)), ("finetune", partial(finetune, corpus))):
        run = Run(folder / stage)
        if run.finished and not merge(override_layers(overrides)).run.overwrite:
            log.info("%s is finished already. Add run.overwrite=true to train it again.", run.folder)
        else:
            places = [f"init_from={json.dumps(parent)}", f"run.dir={json.dumps(str(run.folder))}"]
            train(*overrides, *places, configs=["demo", *configs])
        parent = str(run.folder)
    openings = [Dialogue(label, (Turn("Ana", text, emotion=label),)) for label, text in OPENINGS.items()]
    file = write_with_faces(folder / "openings.jsonl", openings)
    return evaluate(run.folder), [pair for batch in generate(run.folder, file) for pair in batch]
