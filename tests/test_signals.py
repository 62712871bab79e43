"""When one signal alone decides the reply, a tiny model learns it, and cannot once the signal is gone."""

import random

import pytest
import torch

from made_up import LABELS, VISUAL_WIDTH, WORDS, batch_of, write_corpus
from pame.dialogue import Dialogue, Turn
from pame.model.bundle import Bundle
from pame.workflows.evaluate import evaluate
from pame.workflows.settings import training_config
from pame.workflows.train import train

KINDS = ("INTJ", "ESFP", "ENTP", "ISFJ")
CHANCE = torch.tensor(4.0).log()  # the loss on one of four equally likely words


def dialogues(signal, count):
    """The same question every time. The number in the id says which of four answers follows."""
    for number in range(count):
        kind = number % 4
        given = {"personality": {"personality": KINDS[kind]}, "emotion": {"emotion": LABELS[kind]}}
        turn = Turn("A", "we run home", **given.get(signal, {}))
        yield Dialogue(str(number), (turn, Turn("B", WORDS[kind])))


def pictures(dialogue, index):
    """Noise, with the answer in one of the question's three visual tokens."""
    if index:
        return None
    number = int(dialogue.id)
    features = 0.1 * torch.randn(3, VISUAL_WIDTH, generator=torch.Generator().manual_seed(number))
    features[random.Random(number).randrange(3), number % 4] += 2
    return features


def trained(tmp_path, base, made_up, configs, pictures):
    corpus = write_corpus(tmp_path / "corpus", train=made_up[:64], valid=made_up[64:80], test=made_up[80:])
    overrides = [f"model.base={base}", f"model.visual_width={VISUAL_WIDTH}", f"run.dir={tmp_path / 'run'}"]
    overrides += [
        "init_from=null",
        "trainer.max_epochs=40",
        "data.batch_size=16",
        "trainer.limit_val_batches=0",
    ]
    overrides += ["optim.word_lr=0.01", "model.picture_dropout=0", "trainer.precision=32-true"]
    return train(
        "finetune", training_config("finetune", str(corpus), ["tiny", *configs], overrides), pictures
    ).folder


@torch.no_grad()
def answer_loss(run, made_up, pictures):
    bundle = Bundle.load(run)
    return bundle.network(batch_of(bundle, made_up[80:], pictures=pictures)).token_losses[::2].mean()


@pytest.mark.parametrize(
    ("signal", "configs", "learns"),
    [
        ("personality", [], True),
        ("personality", ["no_personality"], False),
        ("emotion", [], True),
        ("nothing", [], False),
        ("picture", [], True),
        ("picture", ["no_vision"], False),
    ],
)
def test_the_reply_follows_the_signal(tmp_path, base, signal, configs, learns):
    made_up, seen = list(dialogues(signal, 112)), pictures if signal == "picture" else None
    loss = answer_loss(trained(tmp_path, base, made_up, configs, seen), made_up, seen)
    assert loss < 0.3 if learns else loss > CHANCE - 0.01


@pytest.mark.parametrize(("configs", "accuracy", "with_picture"), [([], 100, 32), (["no_vision"], 25, 0)])
def test_an_emotion_that_shows_only_in_the_picture(tmp_path, base, configs, accuracy, with_picture):
    made_up = list(dialogues("emotion", 112))
    figures = evaluate(trained(tmp_path, base, made_up, configs, pictures), pictures=pictures)
    assert (figures["emotion_accuracy"], figures["with_picture"]) == (accuracy, with_picture)
