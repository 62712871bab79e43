"""`evaluate`, `generate`, `baseline` and `demo`, against figures worked out by other means."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from sklearn.metrics import accuracy_score, classification_report, f1_score
from transformers import AutoTokenizer, GPT2LMHeadModel

from pame.config import flatten
from pame.dialogue import TYPES, Dialogue, Turn
from pame.evaluation.ledger import ReplyEntry
from pame.evaluation.metrics import distinct_figures, loss_figures
from pame.runs.saved_model import load_bundle
from pame.training.stages import finetune
from support.files import parse_lines, read_lines
from support.made_up import LABELS, batch_of, random_dialogues, small, write_corpus, write_dialogues

TEST = random_dialogues(3, 20, turns=(1, 6))
PAIRS = [(dialogue, index) for dialogue in TEST for index in range(1, len(dialogue.turns))]
GOLD = [turn.emotion for dialogue in TEST for turn in dialogue.turns]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), test=TEST)


@pytest.fixture(scope="module")
def trained(corpus, base, tmp_path_factory):
    overrides = [*small(base)[2:], f"run.dir={tmp_path_factory.mktemp('run')}", "trainer.max_epochs=8"]
    overrides += ["optim.emotion_weight=5", "trainer.limit_val_batches=0"]  # so that its emotions vary
    return finetune(corpus, *overrides, configs=["tiny"])


@pytest.fixture
def run(trained, tmp_path):
    """A copy, so every test also shows that a run loads after being moved."""
    return shutil.copytree(trained, tmp_path / "moved")


def evaluated(pame, run, *arguments):
    figures = json.loads(pame("evaluate", run, *arguments))
    assert figures == json.loads((run / "test/metrics.json").read_text())
    return flatten(figures), read_lines(run / "test/replies.jsonl")


def emotion_figures(predicted):
    gold, predicted = zip(*(pair for pair in zip(GOLD, predicted, strict=True) if pair[0]), strict=True)
    each = classification_report(gold, predicted, output_dict=True, zero_division=0)
    keys = {"precision": "precision", "recall": "recall", "f1": "f1-score"}
    return {
        **{f"emotion_classes.{name}.{key}": 100 * each[name][keys[key]] for name in LABELS for key in keys},
        **{f"emotion_classes.{name}.labelled": each[name]["support"] for name in LABELS},
        "emotion_macro_f1": 100 * f1_score(gold, predicted, average="macro"),
        "labelled": len(gold),
        "emotion_accuracy": 100 * accuracy_score(gold, predicted),
        "emotion_weighted_f1": 100 * f1_score(gold, predicted, average="weighted"),
    }


def test_perplexities_on_a_worked_example():
    dialogue = Dialogue("d", (Turn("A", "two words"), Turn("B", "one")))
    figures = loss_figures([ReplyEntry.of(dialogue, 0, 12.0, 4), ReplyEntry.of(dialogue, 1, 2.0, 2)])
    expected = {"ppl": math.exp(14 / 6), "ppl_word": math.exp(14 / 5), "ppl_reply": math.exp(2), "replies": 2}
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("n", "expected"), [(1, 100 * 3 / 6), (2, 100 * 2 / 3)])
def test_distinct_on_a_worked_example(n, expected):
    assert distinct_figures(["I am here", "am", "i AM"])[f"dist{n}"] == pytest.approx(expected)


def test_figures_equal_those_worked_out_one_dialogue_at_a_time(pame, run):
    figures, replies = evaluated(pame, run)
    bundle, losses, predicted = load_bundle(run), [], []
    with torch.no_grad():
        for dialogue in TEST:
            asked = batch_of(bundle, [dialogue], lambda d: [len(d.turns)], None)
            emotions = [LABELS[index] for index in bundle.network.prefill(asked)[1].argmax(1)]
            turns = (replace(turn, emotion=e) for turn, e in zip(dialogue.turns, emotions, strict=True))
            batch = batch_of(bundle, [replace(dialogue, turns=tuple(turns))], pictures=None)
            losses.append(bundle.network(batch).token_losses)
            predicted += emotions
    words = [word for row in replies for word in row["reply"].lower().split()]
    expected = emotion_figures(predicted) | {
        "ppl": torch.cat(losses).mean().exp().item(),
        "dist1": 100 * len(set(words)) / len(words),
        "replies": len(PAIRS),
        "with_picture": 0,
    }
    assert len(set(predicted)) > 1
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_replies_come_in_corpus_order_with_context_and_reference(pame, run):
    replies = evaluated(pame, run)[1]
    assert [row["id"] for row in replies] == [f"{dialogue.id}:{index}" for dialogue, index in PAIRS]
    for row, (dialogue, index) in zip(replies, PAIRS, strict=True):
        assert row["context"] == [{"speaker": t.speaker, "text": t.text} for t in dialogue.turns[:index]]
        assert row["reference"] == dialogue.turns[index].text
        assert (row["emotion"] in LABELS, row["personality"] in TYPES) == (True, True)


def test_the_seed_changes_the_replies_and_the_batch_size_changes_nothing(pame, run):
    figures, replies = evaluated(pame, run)
    assert evaluated(pame, run, "decode.batch_size=1") == (pytest.approx(figures, rel=1e-5), replies)
    assert evaluated(pame, run, "seed=1")[1] != replies
    assert json.loads((run / "test/settings.json").read_text())["seed"] == 1


def test_gold_labels_change_no_perplexity_or_reply(pame, run, tmp_path):
    figures, replies = evaluated(pame, run)
    joyful = [replace(d, turns=tuple(replace(turn, emotion="joy") for turn in d.turns)) for d in TEST]
    other, other_replies = evaluated(pame, run, f"data.name={write_corpus(tmp_path / 'joy', test=joyful)}")
    assert (other["ppl"], other_replies) == (pytest.approx(figures["ppl"], rel=1e-5), replies)
    assert other["labelled"] > figures["labelled"]


def test_only_changes_of_speaker(pame, run):
    changes = sum(d.turns[index].speaker != d.turns[index - 1].speaker for d, index in PAIRS)
    assert evaluated(pame, run, "data.speaker_changes_only=true")[0]["replies"] == changes < len(PAIRS)


def test_a_run_is_evaluated_from_any_folder(pame, base, tmp_path, monkeypatch):
    write_corpus(tmp_path / "chats", test=TEST)
    pame("finetune", "chats", *small(base))
    monkeypatch.chdir("checkpoints")
    assert evaluated(pame, Path("chats"))[0]["replies"] == len(PAIRS)


def test_generate_gives_what_evaluate_gave(pame, run):
    scored = {row["id"]: row for row in evaluated(pame, run)[1]}
    # With two turns by two speakers, both commands give the reply to a second speaker.
    openings = [
        replace(d, turns=d.turns[:1]) for d, i in PAIRS if i == 1 and d.turns[0].speaker != d.turns[1].speaker
    ]
    answers = parse_lines(pame("generate", run / "model", write_dialogues(Path("in.jsonl"), openings)))
    keys = ("reply", "emotion", "personality", "cut_off", "controls")
    for row in (*answers, *scored.values()):
        del row["controls"]["replier"]  # only `evaluate` knows the name
    assert len(openings) > 5
    expected = [{"id": d.id} | {key: scored[f"{d.id}:1"][key] for key in keys} for d in openings]
    assert answers == [row | {"crisis": False} for row in expected]


def test_generate_answers_a_long_dialogue_once_and_honours_a_given_type(pame, run):
    long = random_dialogues(9, 1, turns=(400, 400))[0]
    long = replace(long, turns=(*long.turns, Turn("A", "Ça va? 😀", "wistful", None, "INTJ")))
    (answer,) = parse_lines(pame("generate", run, write_dialogues(Path("in.jsonl"), [long])))
    assert (answer["id"], answer["personality"]) == (long.id, "INTJ")


@pytest.mark.parametrize(
    "name", ["model.json", "model.safetensors", "tokenizer.json", "personality.safetensors"]
)
@pytest.mark.parametrize("damage", ["cut", "missing"])
def test_a_damaged_model_is_named(pame, run, name, damage):
    path = run / "model" / name
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:100])
    else:
        path.unlink()
    assert name in pame("evaluate", run, fails=True)


@pytest.mark.parametrize("name", ["run.json", "model/model.json"])
def test_a_newer_format_is_refused(pame, run, name):
    (run / name).write_text(json.dumps(json.loads((run / name).read_text()) | {"format": 99}))
    assert "Upgrade PAME" in pame("evaluate", run, fails=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--split", "dev"], "Choose from: train, valid, test"),
        (["model.blocks=3"], "fixed in training"),
        (["hardware.compile=true"], "is only for training"),
        (["trainer.limit_test_batches=0"], "nothing to score"),
        (["data.name=sample"], "the model has no label"),
    ],
)
def test_a_wrong_argument_to_evaluate(pame, run, arguments, message):
    assert message in pame("evaluate", run, *arguments, fails=True)


def test_baselines_equal_hugging_face_and_scikit_learn(pame, base, corpus):
    model, tokenizer = GPT2LMHeadModel.from_pretrained(base).eval(), AutoTokenizer.from_pretrained(base)
    total = count = 0
    for dialogue, index in PAIRS:
        history = tokenizer.encode("<|endoftext|>" + "".join(f"{t.text}\n" for t in dialogue.turns[:index]))
        reply = tokenizer.encode(f"{dialogue.turns[index].text}\n")
        labels = torch.tensor([[-100] * len(history) + reply])
        total += model(torch.tensor([history + reply]), labels=labels).loss.item() * len(reply)
        count += len(reply)
    seen = [turn.emotion for dialogue in random_dialogues(1, 24) for turn in dialogue.turns]
    expected = emotion_figures([max(LABELS, key=seen.count)] * len(GOLD)) | {"ppl": math.exp(total / count)}
    figures = flatten(json.loads(pame("baseline", corpus, f"model.base={base}")))
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-5)
