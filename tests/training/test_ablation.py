"""The ledger, the shuffled controls, the personality settings and `pame ablate`."""

import json
import math
import shlex
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml
from sklearn.metrics import accuracy_score, f1_score

from pame.dialogue import TYPES
from pame.evaluation.ledger import Ledger
from pame.runs.saved_model import save_bundle
from pame.training.module import TrainingModule
from support.files import read_lines
from support.made_up import batch_of, lively_bundle, random_dialogues, small, write_corpus, write_dialogues
from support.runs import before_step, crash, record, same, weights


def assert_adds_up(folder, dialogues):
    figures, ledger = json.loads(Path(folder, "metrics.json").read_text()), Ledger.load(Path(folder))
    turns = {f"{d.id}:{index}": turn for d in dialogues for index, turn in enumerate(d.turns)}
    assert [entry.id for entry in ledger.replies] == [id for id in turns if not id.endswith(":0")]
    assert [(e.id, e.label) for e in ledger.labels] == [
        (id, t.emotion) for id, t in turns.items() if t.emotion
    ]
    loss = sum(entry.loss for entry in ledger.replies)
    gold, predicted = zip(*((entry.label, entry.predicted) for entry in ledger.labels), strict=True)
    expected = {
        "ppl": math.exp(loss / sum(entry.subwords for entry in ledger.replies)),
        "ppl_word": math.exp(loss / sum(entry.words for entry in ledger.replies)),
        "emotion_accuracy": 100 * accuracy_score(gold, predicted),
        "emotion_weighted_f1": 100 * f1_score(gold, predicted, average="weighted"),
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_the_ledgers_add_up_to_the_figures_over_windows_and_ranks(pame, finetune, corpus, base):
    write_dialogues(corpus / "test.jsonl", test := random_dialogues(3, 5, turns=(2, 40)))
    finetune("model.positions=96")
    pame("evaluate", "run", "trainer.devices=2")
    assert_adds_up("run/test", test)
    pame("baseline", corpus, f"model.base={base}", "model.positions=96", "--out", "untuned")
    assert_adds_up("untuned/test", test)
    assert "holds a run" in pame("baseline", corpus, "--out", "run", fails=True)


@pytest.fixture
def lively(pame, base, corpus):
    """Evaluates a model that every signal moves."""
    bundle = lively_bundle(base)
    head = bundle.network.emotion_head
    with torch.no_grad():  # centred, or it would name one emotion for every turn
        head.bias -= bundle.network(
            batch_of(bundle, random_dialogues(3, 12), pictures=None)
        ).emotion_logits.mean(0)
    save_bundle(bundle, Path("model"))
    write_dialogues(corpus / "test.jsonl", random_dialogues(3, 12))
    return lambda *arguments, **options: pame(
        "evaluate", "model", f"data.name={corpus}", *arguments, **options
    )


@pytest.mark.parametrize("signal", ["personality", "emotion"])
def test_a_control_moves_its_signal_between_turns_and_leaves_the_plain_figures(lively, signal):
    plain, control = json.loads(lively()), json.loads(lively("--shuffle", signal))
    assert json.loads(Path("model/test/metrics.json").read_text()) == plain
    assert control["ppl"] != pytest.approx(plain["ppl"], rel=1e-5)
    own, dealt = (read_lines(f"model/test/{folder}replies.jsonl") for folder in ("", f"shuffled-{signal}/"))
    assert [row[signal] for row in own] != [row[signal] for row in dealt]
    if signal == "emotion":
        assert Counter(row["emotion"] for row in own) == Counter(row["emotion"] for row in dealt)
        assert control["emotion_accuracy"] == plain["emotion_accuracy"]
    lively("--shuffle", signal, "trainer.devices=2", "decode.batch_size=5")
    assert read_lines(f"model/test/shuffled-{signal}/replies.jsonl") == dealt


def test_shuffling_a_signal_that_is_the_same_everywhere_is_refused(lively, corpus):
    alike = [
        replace(d, turns=tuple(replace(t, personality="INFP") for t in d.turns))
        for d in random_dialogues(3, 6)
    ]
    write_dialogues(corpus / "test.jsonl", alike)
    assert "changed no input" in lively("--shuffle", "personality", fails=True)
    assert "sees no picture" in lively("--shuffle", "pictures", fails=True)
    assert "Did you mean 'emotion'" in lively("--shuffle", "emotions", fails=True)


def test_a_mixture_is_the_mean_of_the_types_vectors_by_their_chances(base):
    hard, soft = lively_bundle(base).network, lively_bundle(base, personality_mixture=True)
    batch = batch_of(soft, random_dialogues(0, 4))
    assert torch.equal(batch.type_chances.argmax(1), batch.personality)
    words, emotion = torch.zeros(len(batch.tokens), 32), batch.label
    each = [
        hard.controls(words, batch.tokens, torch.full_like(emotion, n), emotion) for n in range(len(TYPES))
    ]
    expected = torch.einsum("ntw,tn->tw", torch.stack(each), batch.type_chances[batch.tokens.turn])
    context = soft.network.context(batch, emotion, use_cache=False)
    torch.testing.assert_close(
        soft.network.controls(words, batch.tokens, context.personality, emotion), expected
    )
    assert not torch.allclose(soft.network(batch).token_losses, hard(batch).token_losses, atol=1e-4)


def test_a_model_carries_its_speakers_history_and_no_text(pame, finetune, corpus):
    said = {"A": "I love my friends, haha! So happy!", "B": "The engine needs a logical fix."}
    train = [
        replace(d, turns=tuple(replace(t, text=f"{said.get(t.speaker, 'so')} {t.text}") for t in d.turns))
        for d in random_dialogues(1, 24)
    ]
    write_corpus(corpus, train=train)
    Path("ask.jsonl").write_text(
        "".join(json.dumps({"turns": [{"speaker": name, "text": "yes"}]}) + "\n" for name in "abZ")
    )
    types = {}
    for name, settings in (("with", ["-c", "personality_history"]), ("without", [])):
        finetune(*settings, f"run.dir={name}")
        shutil.move(f"{name}/model", f"{name}-moved")
        types[name] = [
            json.loads(row)["personality"]
            for row in pame("generate", f"{name}-moved", "ask.jsonl").splitlines()
        ]
    assert types["with"][0] != types["with"][1]
    assert types["without"] == [types["with"][2]] * 3
    assert "friends" not in Path("with-moved/speakers.json").read_text()
    Path("with-moved/speakers.json").write_text('{"format": 1, "words": []}')
    assert "speakers.json is damaged" in pame("generate", "with-moved", "ask.jsonl", fails=True)


@pytest.fixture
def ablate(pame, corpus, base):
    return lambda *arguments, **options: pame("ablate", corpus, *small(base), *arguments, **options)


def test_the_table_is_run_once_however_often_it_is_stopped(ablate, finetune, monkeypatch, caplog):
    settings = ["--seeds", "3,4", "checkpoint.every_steps=1", "decode.max_steps=3"]
    taken, step = [], TrainingModule.training_step

    def counted(module, batch):
        taken.append(module.global_step)
        if len(taken) == 8:
            crash(module)
        return step(module, batch)

    monkeypatch.setattr(TrainingModule, "training_step", counted)
    ablate(*settings, fails=True)
    folders = [Path(line) for line in ablate(*settings).splitlines()]
    assert [folder.name for folder in folders] == ["full", "no_personality", "no_mask", "no_residual"]
    assert "vision rows" in caplog.text
    assert len(taken) == 4 * 2 * 3 + 1
    for folder in folders:
        for seed in (3, 4):
            config = yaml.safe_load((folder / f"seed-{seed}/config.yaml").read_text())
            off = [key for key in ("personality", "control_mask", "residual") if not config["model"][key]]
            assert (config["seed"], len(off)) == (seed, folder.name != "full")
            controls = sorted(path.parent.name for path in folder.glob(f"seed-{seed}/test/*/metrics.json"))
            varies = (
                len({row["emotion"] for row in read_lines(folder / f"seed-{seed}/test/replies.jsonl")}) > 1
            )
            assert controls == [*["shuffled-emotion"] * varies, "shuffled-personality"] * (
                folder.name == "full"
            )
    finetune("-c", "no_mask", "seed=3")
    assert same(weights("run"), weights(folders[2] / "seed-3"))
    assert "optim.lr was 0.003 and is now 0.1" in ablate(*settings, "optim.lr=0.1", fails=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rows", "full,no_masks"], "Did you mean 'no_mask'"),
        (["--seeds", "0-2"], "whole numbers"),
        (["seed=1"], "Use --seeds"),
        (["run.overwrite=true"], "--dir"),
        (["--split", "dev"], "Choose from"),
        (["slurm.gpus=2", "--slurm", "--dry-run"], "one GPU"),
    ],
)
def test_a_mistake_stops_it_before_the_first_run(ablate, arguments, message):
    assert message in ablate(*arguments, fails=True)
    assert not Path("checkpoints").exists()


def test_each_job_does_one_cell_and_done_ones_are_not_submitted(ablate, pame, monkeypatch):
    def commands():
        Path("slow.yaml").write_text("optim.lr: 0.001")
        scripts = ablate(
            "--rows", "slow.yaml,no_mask", "--dir", "my table", "slurm.time=60", "--slurm", "--dry-run"
        )
        words = [shlex.split(line) for line in scripts.splitlines() if line.startswith("srun")]
        return [line[line.index("ablate") : -1] for line in words]

    first, second = commands()
    assert pame(*first) == "my table/slow\n"
    assert record("my table/slow/seed-0")["finished"]
    assert commands() == [second]
    before_step(monkeypatch, 0, crash)
    pame(*first)
