"""`pame chat` and `pame serve` without a run."""

import io
import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pame import Responder
from support.files import ROOT
from support.served import save_chat_model, save_model


@pytest.fixture
def runs(pame, base, caplog):
    """The newest finished dialogue model is `middle`, the only one with intents."""
    caplog.set_level(logging.INFO, "pame")
    save_chat_model(Path("checkpoints/middle/model"), base)
    save_model(Path("checkpoints/old/model"), base)
    shutil.copytree("checkpoints/old", "checkpoints/training")
    Path("checkpoints/rater").mkdir()
    for age, name in enumerate(["training", "rater", "middle", "old"]):
        record = Path("checkpoints", name, "run.json")
        record.write_text(json.dumps({"format": 1, "finished": name != "training"}))
        (record.parent / "config.yaml").write_text("seed: 0\n")
        os.utime(record, (1e9 - age, 1e9 - age))


def test_chat_takes_and_names_the_newest_finished_run(pame, runs, monkeypatch, caplog):
    monkeypatch.setattr(sys, "stdin", io.StringIO("red cat\n"))
    expected = Responder.load("checkpoints/middle").conversation(seed=3).say("red cat").text
    assert pame("chat", "seed=3") == " ".join(expected.split()) + "\n"
    assert "checkpoints/middle, the newest finished run" in caplog.text


def test_so_does_serve(pame, runs, monkeypatch, caplog):
    served = []
    monkeypatch.setattr("pame.frontends.web.server.serve", lambda responder, *_: served.append(responder))
    pame("serve", "--port=0")
    assert served[0].intents
    assert "checkpoints/middle, the newest finished run" in caplog.text


@pytest.mark.parametrize("command", [["chat"], ["serve", "--port=0"]])
def test_without_a_finished_run_the_demo_is_named(pame, command):
    assert "make demo" in pame(*command, fails=True)


@pytest.mark.parametrize("target", ["chat", "serve"])
@pytest.mark.parametrize(
    ("given", "passed"), [([], []), (["RUN=my/run"], ['"my/run"']), (["DATASET=a.csv"], ['"checkpoints/a"'])]
)
def test_make_passes_a_run_only_if_one_is_named(target, given, passed):
    command, environment = ["make", "--dry-run", target, *given], {"PATH": os.environ["PATH"]}
    printed = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    assert printed.split("\n")[-2].split()[1:] == [target, *passed]
