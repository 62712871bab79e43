"""A `chat` run with adapters, as commit d4e11c2 stored it.

`released/format3` has a run on the `base` and `chats` of the first format, cut off in its fifth step of six;
the weights of the same command left alone; and what `pame generate unfinished chats/test.jsonl` printed.
"""

import json
import shutil
from importlib import resources
from pathlib import Path

import pytest
from safetensors.torch import load_file

from pame.inference import loading
from pame.model.backbones import base
from support.files import ROOT, parse_lines
from support.runs import before_step, crash, distance

COMMAND = ["finetune", "chats", "-c", "chat", "init_from=null", "model.base=base", "model.lora_rank=2"]
COMMAND += ["model.visual_width=4", "model.dropout=0", "trainer.precision=32-true", "trainer.max_epochs=2"]
COMMAND += ["decode.max_steps=8", "run.dir=unfinished"]


@pytest.fixture(autouse=True)
def stored(pame, tmp_path, monkeypatch):
    """As if its base were large, for which new models have other defaults."""
    monkeypatch.setattr(base, "LARGE", 1)
    monkeypatch.setattr(loading, "has_fast_bf16", lambda: True)
    for shared in ("base", "chats"):
        shutil.copytree(ROOT / "tests/released/format1" / shared, shared)
    shutil.copytree(ROOT / "tests/released/format3", tmp_path, dirs_exist_ok=True)
    for path in (Path("unfinished/config.yaml"), Path("unfinished/model/model.json")):
        path.write_text(path.read_text().replace("HERE", str(tmp_path)))
    indicator = resources.files("pame.personality") / "first_half.safetensors"
    Path("unfinished/model/personality.safetensors").write_bytes(indicator.read_bytes())


def phrasing(run):
    return json.loads(Path(run, "model/model.json").read_text())["habits"]["phrasing"]


def test_it_answers_as_it_did(pame):
    rows = parse_lines(pame("generate", "unfinished", "chats/test.jsonl", "safety.guard=false"))
    assert rows == [row | {"crisis": False} for row in parse_lines(Path("replies.jsonl").read_text())]


def test_it_continues_with_its_labels_however_often_it_stops(pame, monkeypatch):
    with monkeypatch.context() as patch:
        before_step(patch, 5, crash)
        pame(*COMMAND, fails=True)
    pame(*COMMAND, "run.overwrite=true")
    assert phrasing("unfinished") == "labels"
    ours, theirs = load_file("unfinished/model/model.safetensors"), load_file("unbroken.safetensors")
    assert distance({key: ours[key] for key in theirs}, theirs) < 1e-5


def test_a_second_stage_keeps_its_labels_and_a_new_run_does_not(pame):
    pame(*COMMAND, "trainer.max_steps=1", "init_from=unfinished", "run.dir=child")
    pame(*COMMAND, "trainer.max_steps=1", "run.dir=new")
    assert (phrasing("child"), phrasing("new")) == ("labels", "instructions")
