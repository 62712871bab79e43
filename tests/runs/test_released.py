"""What the first release stored still opens.

`released/format1` was written by commit 5f5cee0: a run cut off in its fifth step of six, and the weights and
figures of the same command left alone.
"""

import csv
import json
import shutil
from importlib import resources
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file

from pame import Responder
from pame.runs.settings import training_config
from support.runs import before_step, crash, distance, record, rows

SETTINGS = ["init_from=null", "model.base=base", "model.blocks=1", "model.random_width=8"]
SETTINGS += ["model.random_heads=2", "model.visual_width=4", "model.dropout=0", "trainer.precision=32-true"]
SETTINGS += ["trainer.max_epochs=2", "run.dir=unfinished"]


@pytest.fixture(autouse=True)
def stored(pame, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released/format1", tmp_path, dirs_exist_ok=True)
    config = Path("unfinished/config.yaml")
    config.write_text(config.read_text().replace("HERE", str(tmp_path)))
    indicator = resources.files("pame.personality") / "indicator.safetensors"  # too large to keep twice
    Path("unfinished/model/personality.safetensors").write_bytes(indicator.read_bytes())


@pytest.mark.parametrize("devices", [1, 2])
def test_a_run_of_format_1_continues_to_the_result_it_would_have_had(pame, monkeypatch, devices):
    before_step(monkeypatch, 2, crash)
    pame("finetune", "chats", *SETTINGS, f"trainer.devices={devices}")
    assert (record("unfinished")["format"], record("unfinished")["best_step"]) == (2, 6)
    assert distance(load_file("unfinished/model/model.safetensors"), load_file("unbroken.safetensors")) < 1e-5
    released = csv.DictReader(Path("unbroken.csv").read_text().splitlines())
    for ours, theirs in zip(rows("unfinished"), released, strict=True):
        numbers = [{key: float(value) for key, value in row.items() if value} for row in (ours, theirs)]
        assert numbers[0] == pytest.approx(numbers[1], rel=1e-4)


def test_a_run_of_format_1_is_evaluated_and_fine_tuned(pame):
    assert json.loads(pame("evaluate", "unfinished", "decode.max_steps=5"))["replies"] > 0
    pame("finetune", "chats", "init_from=unfinished", "trainer.max_steps=1", "run.dir=child")
    assert record("child")["finished"]


def test_pretraining_of_format_1_keeps_its_batch_size(pame, monkeypatch):
    path = Path("unfinished/config.yaml")
    config = yaml.safe_load(path.read_text())
    config["optim"]["patience"] = None  # these two are all that the stages' defaults differed in
    del config["trainer"]["val_check_interval"]
    path.write_text(yaml.safe_dump(config))
    settings = [*SETTINGS, "data.name=chats"]
    assert training_config("pretrain", None, [], [*settings, "run.dir=new"]).data.batch_size == 64
    before_step(monkeypatch, 2, crash)
    pame("pretrain", *settings)
    assert record("unfinished")["steps"] == 6


def test_a_model_of_format_1_samples_what_it_did(pame):
    """`generated.jsonl` is what that commit's `pame generate unfinished chats/test.jsonl` printed."""
    printed = pame("generate", "unfinished", "chats/test.jsonl", "decode.max_steps=8")
    assert printed == Path("generated.jsonl").read_text()
    dialogues = [json.loads(line) for line in Path("chats/test.jsonl").read_text().splitlines()]
    replies = Responder.load("unfinished").reply_many(dialogues, max_steps=8)
    assert [reply.text for reply in replies] == [json.loads(row)["reply"] for row in printed.split("\n")[:-1]]
