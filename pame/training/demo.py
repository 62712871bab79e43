"""`pame demo`: the `chat` recipe in miniature, on the bundled corpus `everyday`."""

import gc
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from pame.config import merge, override_layers
from pame.errors import UserError
from pame.evaluation.evaluate import evaluate
from pame.inference.responder import Responder
from pame.io.atomic import write_text
from pame.runs.run import Run
from pame.runs.saved_model import read_manifest
from pame.training.stages import finetune

CORPUS = "everyday"
# None of these is in the corpus.
CONVERSATION = (
    "They offered me the job at the museum this morning!",
    "I start on Monday, and I'm a bit nervous.",
    "Also, I have surgery next month.",
    "Thanks for listening. I feel better now.",
)
STEERED = "I have decided to move to another city."
CONTROLS = (
    ("personality", "ESFP"),
    ("personality", "INTJ"),
    ("intent", "questioning"),
    ("intent", "acknowledging"),
)

log = logging.getLogger(__name__)


def demo(folder: Path, configs: Sequence[str] = (), overrides: Sequence[str] = ()) -> Iterator[str]:
    """Yields the lines to show."""
    run = Run(folder / "finetune")
    if run.finished and read_manifest(run.folder)[1]["settings"]["random_width"] and "tiny" not in configs:
        overrides = [*overrides, "run.overwrite=true"]  # that was only the quick check
    if not run.finished or merge(override_layers(overrides)).run.overwrite:
        finetune(
            CORPUS,
            *overrides,
            f"run.dir={json.dumps(str(run.folder))}",
            configs=["chat", "cpu", "demo", *configs],
        )
    elif read_manifest(run.folder)[1]["settings"]["chat_template"]:
        log.info("%s is finished already. Add run.overwrite=true to train it again.", run.folder)
    else:
        raise UserError(
            f"{run.folder} holds a demo of the paper's model. Add run.overwrite=true, or another --dir."
        )
    gc.collect()  # a Trainer is in cycles with its model, so each stage's would stay beside the next
    figures = evaluate(run.folder)
    gc.collect()
    yield "Test split: " + ", ".join(
        f"{name} {figures[name]:.1f}" for name in ("ppl", "dist1", "dist2", "emotion_accuracy")
    )
    yield "A small model, trained for minutes on a few hundred model-written dialogues.\n"
    responder = Responder.load(run.folder)
    conversation = responder.conversation()
    for text in CONVERSATION:
        yield f"You:  {text}\nPAME: {conversation.say(text).text}"
    yield f"\nOne message under four controls.\nYou:  {STEERED}"
    for name, value in CONTROLS:
        reply = responder.reply([{"speaker": "User", "text": STEERED}], **{name: value})  # type: ignore[arg-type]
        yield f"PAME, with {name}={value}: {reply.text}"
    openings = ({"turns": [{"speaker": "User", "text": text}]} for text in (CONVERSATION[0], STEERED))
    write_text(file := folder / "openings.jsonl", "".join(json.dumps(opening) + "\n" for opening in openings))
    yield f"\nTo talk to it: pame chat {run.folder}\nOr edit and run: pame generate {run.folder} {file}"
