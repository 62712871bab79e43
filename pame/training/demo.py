"""`pame demo`: the `chat` recipe in miniature, on the bundled corpus `everyday`.

A first stage teaches the emotion head, from the whole corpus. A second teaches replies, from a few dialogues.
"""

import gc
import json
import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from pame.config import Config, given_layers, merge
from pame.errors import UserError
from pame.gpu import default_device
from pame.inference.responder import Responder
from pame.io.atomic import write_text
from pame.io.hub import is_hub_id
from pame.runs.run import Run
from pame.runs.saved_model import read_manifest
from pame.runs.settings import anchor_paths, training_config
from pame.safety.detectors import SHIPPED, Head
from pame.safety.guard import ENCODER_VARIABLE
from pame.training.hardware import cpu_products_a_second, training_precision
from pame.training.stages import finetune, pretrain

CONFIGS = ("chat", "cpu", "demo")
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
# Overrides that say how much the replies are trained. They would starve the emotion head.
FOR_REPLIES = ("data.train_dialogues=", "data.batch_size=", "trainer.max_steps=", "trainer.max_epochs=")
DOWNLOAD_GB = {
    "HuggingFaceTB/SmolLM3-3B": 6.2,
    "sentence-transformers/all-mpnet-base-v2": 0.4,
}
# The default demo's time on a CPU: what does not depend on its rate of multiplying, and what does.
FIXED_SECONDS = 400
PRODUCTS = 1.1e14

log = logging.getLogger(__name__)


def demo(folder: Path, configs: Sequence[str] = (), overrides: Sequence[str] = ()) -> Iterator[str]:
    """Yields the lines to show."""
    run, configs = Run(folder / "finetune"), [*CONFIGS, *configs]
    if run.finished and _is_quick_check(run) and "tiny" not in configs:
        overrides = [*overrides, "run.overwrite=true"]
    config = merge(given_layers(configs, overrides, "finetune"))
    if not run.finished or config.run.overwrite:
        if (
            run.record.exists()
            and not config.run.overwrite
            and merge(run.settings()).model.base != config.model.base
        ):
            raise UserError(f"{run.folder} holds an unfinished demo on another base. Add run.overwrite=true.")
        _announce(config)
        _train(run, config, configs, overrides)
    elif read_manifest(run.folder)[1]["settings"]["chat_template"]:
        log.info("%s is finished already. Add run.overwrite=true to train it again.", run.folder)
    else:
        raise UserError(
            f"{run.folder} holds a demo of the paper's model. Add run.overwrite=true, or another --dir."
        )
    if _is_quick_check(run):
        yield "This quick check has random weights, so its replies are nonsense.\n"
    yield from _talk(Responder.load(run.folder))
    openings = ({"turns": [{"speaker": "User", "text": text}]} for text in (CONVERSATION[0], STEERED))
    write_text(file := folder / "openings.jsonl", "".join(json.dumps(opening) + "\n" for opening in openings))
    yield f"\nTo talk to it: pame chat {run.folder}\nOr edit and run: pame generate {run.folder} {file}"


def _is_quick_check(run: Run) -> bool:
    return bool(read_manifest(run.folder)[1]["settings"]["random_width"])


def _announce(config: Config) -> None:
    model = config.model
    guard = os.environ.get(ENCODER_VARIABLE) or Head.load(SHIPPED).encoder
    names = [model.base, model.emotion_encoder, guard]
    downloads = [
        f"{name} ({DOWNLOAD_GB[name]} GB)" if name in DOWNLOAD_GB else name
        for name in dict.fromkeys(names)
        if name and is_hub_id(name) and not _is_downloaded(name)
    ]
    log.info("The demo downloads %s.", ", ".join(downloads) or "nothing more")
    if model.bits:
        log.info("A copy of its base in four bits, a quarter of the size, is kept in the cache.")
    if model.base == merge(given_layers(CONFIGS, [])).model.base and default_device().type == "cpu":
        seconds = FIXED_SECONDS + PRODUCTS / cpu_products_a_second(training_precision("cpu"))
        log.info(
            "It takes about %d minutes on this CPU, downloads aside. `pame demo -c tiny` is a quick check.",
            math.ceil(seconds / 60),
        )


def _is_downloaded(name: str) -> bool:
    config = try_to_load_from_cache(name, "config.json")
    files = Path(config).parent.glob("*.safetensors") if isinstance(config, str) else ()
    return sum(file.stat().st_size for file in files) > 0.9e9 * DOWNLOAD_GB.get(name, 0)


def _train(run: Run, config: Config, configs: Sequence[str], overrides: Sequence[str]) -> None:
    """A Trainer is in cycles with its model, so each stage's is collected before the next."""
    if config.model.emotion_encoder:
        first = Run(run.folder.with_name("pretrain"))
        _train_emotions(first, configs, overrides, anew=run.finished)
        gc.collect()
        log.info("Stage 2 of 2: replying.")
        overrides = [*overrides, f"init_from={json.dumps(str(first.folder))}", "optim.emotion_weight=0"]
    finetune("everyday", *overrides, f"run.dir={json.dumps(str(run.folder))}", configs=configs)
    gc.collect()


def _train_emotions(run: Run, configs: Sequence[str], overrides: Sequence[str], anew: bool) -> None:
    """A finished stage with these settings is kept, unless it is wanted `anew`."""
    settings = [item for item in overrides if not item.startswith(FOR_REPLIES)]
    settings += [f"run.dir={json.dumps(str(run.folder))}", "run.overwrite=true"]
    config = training_config("pretrain", "everyday_news", configs, settings)
    anchor_paths(config)
    if anew or not run.finished or run.changes(config):
        log.info("Stage 1 of 2: naming emotions.")
        pretrain("everyday_news", *settings, configs=configs)


def _talk(responder: Responder) -> Iterator[str]:
    conversation = responder.conversation()
    for text in CONVERSATION:
        yield f"You:  {text}\nPAME: {conversation.say(text).text}"
    yield f"\nOne message under four controls.\nYou:  {STEERED}"
    for name, value in CONTROLS:
        reply = responder.reply([{"speaker": "User", "text": STEERED}], **{name: value})  # type: ignore[arg-type]
        yield f"PAME, with {name}={value}: {reply.text}"
