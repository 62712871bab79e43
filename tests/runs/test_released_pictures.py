"""A model with pictures, and its feature store, as commit 214c61c left them in `released/pictures`.

`run/test` has what `pame evaluate run decode.max_steps=4` wrote, with and without `--shuffle pictures`.
"""

import json
import os
import shutil
from importlib import resources
from pathlib import Path

import pytest

from pame import Responder
from support.files import ROOT, read_lines


@pytest.fixture(autouse=True)
def released(pame, tmp_path):
    shutil.copytree(ROOT / "tests/released/pictures", tmp_path, dirs_exist_ok=True)
    for path in (Path("run/config.yaml"), Path("run/model/model.json")):
        path.write_text(path.read_text().replace("HERE", str(tmp_path)))
    for picture in Path("seen").glob("*.png"):
        os.utime(picture, (1_500_000_000,) * 2)  # a part of its fingerprint, which git does not keep
    indicator = resources.files("pame.personality") / "indicator.safetensors"
    Path("run/model/personality.safetensors").write_bytes(indicator.read_bytes())
    Path("run/test").rename("released")


@pytest.mark.parametrize(("options", "folder"), [([], ""), (["--shuffle", "pictures"], "shuffled-pictures")])
def test_the_store_gives_the_same_figures_with_no_encoder(pame, options, folder):
    shutil.rmtree("vit")
    ours = json.loads(pame("evaluate", "run", "decode.max_steps=4", *options))
    theirs = json.loads(Path("released", folder, "metrics.json").read_text())
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=1e-5)
    rows = [read_lines(Path(top, folder, "replies.jsonl")) for top in ("run/test", "released")]
    assert [new | old for new, old in zip(*rows, strict=True)] == rows[0]


def test_the_model_sees_as_it_did_and_a_later_stage_uses_its_store(pame, monkeypatch, caplog):
    pame("finetune", "seen", "init_from=run", "vision.store=store", "trainer.max_steps=1", "run.dir=child")
    assert "afresh" not in caplog.text
    assert len(list(Path("store").iterdir())) == 1
    responder, rows = Responder.load("run"), read_lines("released/replies.jsonl")
    monkeypatch.chdir("seen")
    labels = [label for dialogue in read_lines("test.jsonl") for label in responder.label(dialogue)[:2]]
    assert [label.emotion for label in labels] == [row["emotion"] for row in rows]
