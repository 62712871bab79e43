"""Each script in `examples/` runs as its usage line says."""

import ast
import runpy
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file

from pame import Responder
from support.files import ROOT, read_lines
from support.runs import WITHOUT_DROPOUT, distance, rows, weights


@pytest.fixture
def example(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


@pytest.fixture
def small(base):
    return [f"model.base={base}", "model.blocks=2", "init_from=null", "trainer.max_epochs=1"]


def test_training_and_answering(example):
    perplexity, reply = example("train_and_answer.py")
    assert float(perplexity) < 1000  # an untrained model's is over 50,000
    assert reply


def test_the_reader_of_daily_dialog(example, small):
    Path("dialogues_text.txt").write_text(
        "".join(f"red {n} ? __eou__ no . __eou__ yes ! __eou__\n" for n in range(12))
    )
    Path("dialogues_emotion.txt").write_text("0 5 4 \n" * 11 + "0 5 \n")
    assert ast.literal_eval(example("daily_dialog.py", ".", *small)[0])["replies"] == 2
    first, *_, last = read_lines("checkpoints/dailydialog/given-dialogues/all.jsonl")
    said = [("A", "red 0 ?", "neutral"), ("B", "no .", "sadness"), ("A", "yes !", "joy")]
    assert [tuple(turn.values()) for turn in first["turns"]] == said
    assert not any("emotion" in turn for turn in last["turns"])


def test_the_extra_head_learns_alike_on_two_ranks_and_the_model_loads_without_it(example, corpus, small):
    for devices in (1, 2):
        settings = [*small, *WITHOUT_DROPOUT, f"trainer.devices={devices}", f"run.dir=run{devices}"]
        example("extra_head.py", corpus, *settings, "extra.question_weight=2")
    assert distance(weights("run1"), weights("run2")) < 1e-4
    steps = [
        {key: float(value) for key, value in row.items() if value} for row in rows("run2") if row["loss"]
    ]
    for step in steps:
        parts = step["reply_loss"] + 0.5 * step["emotion_loss"] + 2 * step["question_loss"]
        assert step["loss"] == pytest.approx(parts, rel=1e-5)
        assert 0 <= step["question_accuracy"] <= 100
    assert steps[-1]["question_loss"] < steps[0]["question_loss"]
    assert load_file("run2/model/extra.safetensors").keys() == {"question_head.weight", "question_head.bias"}
    assert Responder.load("run2").reply([{"speaker": "A", "text": "red cat"}]).text
