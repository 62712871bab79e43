"""When one signal alone decides the reply, a tiny model learns it, and cannot once the signal is gone."""

import json
import math
import random
from pathlib import Path

import pytest
import torch

from pame.dialogue import Dialogue, Media, Turn
from pame.runs.saved_model import load_bundle
from support.made_up import LABELS, WORDS, batch_of, small, write_corpus
from support.made_up_media import face

KINDS = ("INTJ", "ESFP", "ENTP", "ISFJ")
CHANCE = math.log(4)  # the loss on one of four equally likely words


def dialogues(signal, folder):
    """The same question every time, and one of four answers."""
    for number in range(112):
        kind, path = number % 4, folder / f"{number}.png"
        if signal == "media":
            face(LABELS[kind], random.Random(number), 32).save(path)
        signals = {"personality": KINDS[kind], "emotion": LABELS[kind], "media": Media(path)}
        turn = Turn("A", "we run home", **{signal: signals[signal]} if signal else {})
        yield Dialogue(str(number), (turn, Turn("B", WORDS[kind])))


@pytest.mark.parametrize(
    ("signal", "configs", "learns"),
    [
        ("personality", [], True),
        ("personality", ["-c", "no_personality"], False),
        ("emotion", [], True),
        (None, [], False),
        ("media", [], True),
        ("media", ["-c", "no_vision"], False),
    ],
)
def test_the_reply_follows_the_signal(pame, tmp_path, base, vit, signal, configs, learns):
    made_up = list(dialogues(signal, tmp_path))
    corpus = write_corpus(tmp_path / "corpus", train=made_up[:64], valid=made_up[64:80], test=made_up[80:])
    settings = [
        "trainer.max_epochs=35",
        "data.batch_size=16",
        "trainer.limit_val_batches=0",
        "optim.word_lr=0.02",
    ]
    settings += ["optim.new_lr=0.01", "trainer.precision=32-true", f"vision.encoder={vit}", "vision.frames=1"]
    pame("finetune", corpus, *small(base), *configs, *settings, "run.dir=run")
    if signal == "emotion":  # evaluation would predict it, and nothing here shows it
        bundle = load_bundle(Path("run"))
        with torch.no_grad():
            per_token = bundle.network(batch_of(bundle, made_up[80:], pictures=None)).token_losses.mean()
    else:
        per_token = json.loads(pame("evaluate", "run"))["reply_loss"]
    loss = 2 * per_token  # a reply is its word and the end token
    assert loss < 0.4 if learns else loss > CHANCE - 0.01, loss
    if signal in ("personality", "media") and learns:
        name = signal.replace("media", "pictures")
        assert 2 * json.loads(pame("evaluate", "run", "--shuffle", name))["reply_loss"] > CHANCE
