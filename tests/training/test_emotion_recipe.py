"""`-c emotion` through the commands, `pame label`, and calibration."""

import json
import math
import random
import shutil
from dataclasses import asdict, replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file
from sklearn.metrics import log_loss

from pame import Responder
from pame.dialogue import Dialogue, Turn
from pame.evaluation.tally import Tally
from pame.io.dialogues import dialogue_to_json
from pame.model.backbones.gpt2 import Gpt2
from pame.runs.settings import training_config
from support.families import save_encoder
from support.files import read_lines
from support.made_up import LABELS, WORDS, random_dialogues, write_corpus, write_dialogues
from support.runs import assert_identical, before_step, crash

ENCODER = "emotion_encoder.text.model."


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def emotion(finetune, encoder):
    def run(*arguments, **options):
        settings = [f"model.emotion_encoder={encoder}", "optim.encoder_lr=5e-3"]
        return finetune("-c", "emotion", *settings, *arguments, **options)

    return run


def told(seed, count, turns=3):
    """A turn's one word tells its emotion."""
    rng = random.Random(seed)
    picks = [[rng.randrange(4) for _ in range(turns)] for _ in range(count)]
    return [
        Dialogue(f"t{seed}-{n}", tuple(Turn("AB"[at % 2], WORDS[k], LABELS[k]) for at, k in enumerate(row)))
        for n, row in enumerate(picks)
    ]


def labelled(pame, *arguments):
    return [*map(json.loads, pame("label", *arguments).splitlines())]


def test_labels_are_learnt_and_given_without_the_generator(pame, emotion, corpus, encoder, monkeypatch):
    write_corpus(corpus, train=told(1, 96), valid=told(2, 8), test=told(3, 8))
    monkeypatch.setattr(Gpt2, "__call__", only_while_building(Gpt2.__call__))
    copy = shutil.copytree(encoder, "copy")
    emotion("optim.reply_weight=0", "trainer.max_epochs=5", f"model.emotion_encoder={Path(copy).absolute()}")
    shutil.rmtree(copy)
    monkeypatch.setattr(Gpt2, "__call__", None)
    figures = json.loads(pame("evaluate", "run"))
    assert (figures["emotion_accuracy"] >= 90, figures["labelled"], figures["replies"]) == (True, 24, 0)
    rows = labelled(pame, shutil.move("run/model", "moved"), corpus / "test.jsonl")
    ledger = json.loads(Path("run/test/ledger.json").read_text())["labels"]
    assert [(row["id"], row["emotion"]) for row in rows] == [(one["id"], one["predicted"]) for one in ledger]


def only_while_building(call):
    def guarded(generator, *arguments):
        assert not generator.training
        return call(generator, *arguments)

    return guarded


@pytest.mark.parametrize("recipe", [[], ["-c", "chat", "model.base={base}", "model.lora_rank=null"]])
def test_a_reply_is_written_under_the_encoders_emotion(pame, emotion, base, corpus, recipe):
    write_corpus(corpus, train=told(1, 96), valid=told(2, 8), test=told(3, 8))
    emotion(*(item.format(base=base) for item in recipe), "trainer.max_epochs=4")
    responder = Responder.load("run", "decode.max_steps=3")
    conversation = responder.conversation(emotion_threshold=0)
    for word, label in zip(WORDS, LABELS, strict=False):
        turns = [{"speaker": "A", "text": word}]
        assert responder.reply(turns, emotion_threshold=0).controls["emotion"] == label
        before = [*conversation.turns, *turns]
        reply = conversation.say(word, speaker="A")
        assert reply.emotion_probabilities == pytest.approx(responder.label(before)[-1].emotion_probabilities)


def test_it_resumes_exactly_and_leaves_frozen_layers_alone(emotion, encoder, monkeypatch):
    settings = [
        "model.encoder_frozen=0.5",
        "model.encoder_depth=1",
        "trainer.max_epochs=2",
        "checkpoint.every_steps=1",
    ]
    emotion(*settings, "run.dir=unbroken")
    with monkeypatch.context() as patch:
        before_step(patch, 4, crash)
        emotion(*settings, fails=True)
    emotion(*settings)
    assert_identical("run", "unbroken")
    assert Path("run/model/model.json").read_text() == Path("unbroken/model/model.json").read_text()
    after, before = load_file("run/model/model.safetensors"), load_file(Path(encoder, "model.safetensors"))
    keys = [f"encoder.layer.{layer}.output.dense.weight" for layer in (0, 1)]
    assert [after[ENCODER + key].equal(before[key]) for key in keys] == [True, False]


def test_a_later_stage_may_add_keep_or_drop_the_encoder(pame, finetune, corpus, encoder):
    def stage(parent, name, *settings):
        pame("finetune", corpus, f"init_from={parent}", f"run.dir={name}", "trainer.max_steps=1", *settings)
        weights = load_file(f"{name}/model/model.safetensors")
        return weights.get(ENCODER + "encoder.layer.0.output.dense.weight"), weights["emotion_head.weight"]

    finetune()
    added = stage("run", "added", f"model.emotion_encoder={encoder}")
    kept = stage("added", "kept", "optim.encoder_lr=0", "optim.new_lr=0")
    assert all(a.equal(b) for a, b in zip(added, kept, strict=True))
    assert stage("kept", "dropped", "model.emotion_encoder=null")[0] is None


def test_the_recipes_combine_in_any_order():
    orders = permutations(["chat", "cpu", "emotion"])
    first, *others = (
        asdict(training_config("finetune", "meld", names, ["init_from=null"])) for names in orders
    )
    assert all(other == first for other in others)
    assert (first["model"]["chat_template"], first["model"]["encoder_frozen"]) == (True, 0.55)


def test_lone_turns_need_no_reply_weight_and_a_corpus_needs_labels(pame, finetune, emotion, corpus):
    write_corpus(corpus, train=told(1, 16, 1), valid=told(2, 4, 1), test=told(3, 4, 1))
    assert "optim.reply_weight=0" in finetune(fails=True)
    finetune("optim.reply_weight=0")
    assert json.loads(pame("evaluate", "run"))["labelled"] == 4
    bare = [replace(d, turns=tuple(replace(t, emotion=None) for t in d.turns)) for d in told(1, 8)]
    write_corpus(corpus, train=bare, valid=bare, test=bare)
    assert "no emotion labels" in emotion("run.dir=other", fails=True)


def test_label_gives_every_turn_of_a_long_dialogue_what_a_reply_to_it_perceives(pame, finetune):
    finetune("model.positions=64", "decode.max_steps=2")
    dialogues = random_dialogues(5, 3, turns=(12, 16))
    rows = labelled(pame, "run", write_dialogues(Path("ask.jsonl"), dialogues), "decode.batch_size=2")
    assert [row["id"] for row in rows] == [
        f"{d.id}:{index}" for d in dialogues for index in range(len(d.turns))
    ]
    responder, given = Responder.load("run"), dialogue_to_json(dialogues[0])
    replies = responder.reply_many([given["turns"][:stop] for stop in range(1, len(given["turns"]) + 1)])
    for row, label, reply in zip(rows, responder.label(given), replies, strict=False):
        assert row["emotion_probabilities"] == pytest.approx(reply.emotion_probabilities, abs=1e-5)
        assert label.emotion_probabilities == pytest.approx(reply.emotion_probabilities, abs=1e-5)
        assert (row["personality_probabilities"], label.id) == (reply.personality_probabilities, row["id"])


def test_calibration_finds_how_overconfident_the_logits_are():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(4000, 5))
    gold = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    margins = 3 * (logits - logits[np.arange(len(gold)), gold, None])
    temperature, loss = Tally(margins=margins.tolist()).calibration()
    assert temperature == pytest.approx(3, rel=0.05)
    chances = np.exp(3 * logits / temperature)
    assert loss == pytest.approx(log_loss(gold, chances / chances.sum(1, keepdims=True)))
    assert Tally(margins=[[0, -2]] * 5).calibration()[0] > 0.5  # five right answers prove little


def test_a_saved_model_answers_with_probabilities_that_fit_the_validation_labels(pame, finetune, corpus):
    """The labels are random, so it learns its training data by heart, and is too sure of the rest."""
    write_corpus(corpus, valid=random_dialogues(2, 40))
    finetune("trainer.max_epochs=12", "trainer.check_val_every_n_epoch=12", "trainer.precision=32-true")
    gold = [turn.get("emotion") for row in read_lines(corpus / "valid.jsonl") for turn in row["turns"]]
    rows = labelled(pame, "run", corpus / "valid.jsonl")
    losses = [
        -math.log(row["emotion_probabilities"][name]) for row, name in zip(rows, gold, strict=True) if name
    ]
    raw = json.loads(pame("evaluate", "run", "--split", "valid"))["emotion_loss"]
    assert np.mean(losses) < min(raw - 0.03, math.log(len(LABELS)) + 0.03)
