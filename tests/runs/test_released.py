"""What earlier releases stored still opens.

`released/format1` was written by commit 5f5cee0 and `released/format2` by 214c61c, both from the `base` and
`chats` of the first. Each has a run cut off in its fifth step of six, the weights and figures of the same
command left alone, and what `pame generate unfinished chats/test.jsonl decode.max_steps=8` printed. The
second also has, in `unfinished/test`, what `pame evaluate unfinished decode.max_steps=8` wrote.
`released/steering` is what commit 55d37b1 wrote for the second, with `--steering --contexts 3` added.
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
from support.files import ROOT, parse_lines, read_lines, write_lines
from support.runs import assert_same_metrics, before_step, crash, distance, record, rows

SETTINGS = ["init_from=null", "model.base=base", "model.blocks=1", "model.random_width=8"]
SETTINGS += ["model.random_heads=2", "model.visual_width=4", "model.dropout=0", "trainer.precision=32-true"]
SETTINGS += ["trainer.max_epochs=2", "run.dir=unfinished"]
OWN_SETTINGS = {1: [], 2: ["model.personality_history=true"]}


@pytest.fixture(autouse=True, params=OWN_SETTINGS, ids="format{}".format)
def version(request, pame, tmp_path):
    """The format whose files are in the test's folder."""
    for shared in ("base", "chats"):
        shutil.copytree(ROOT / "tests/released/format1" / shared, shared)
    shutil.copytree(ROOT / f"tests/released/format{request.param}", tmp_path, dirs_exist_ok=True)
    for path in (Path("unfinished/config.yaml"), *Path("unfinished").glob("test/settings.json")):
        path.write_text(path.read_text().replace("HERE", str(tmp_path)))
    indicator = resources.files("pame.personality") / "indicator.safetensors"  # too large to keep twice
    Path("unfinished/model/personality.safetensors").write_bytes(indicator.read_bytes())
    return request.param


def as_released(lines):
    """Without the keys that rows have gained since."""
    rows = parse_lines(lines)
    for row in rows:
        del row["cut_off"], row["controls"]
        assert not row.pop("crisis", False)
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def test_a_released_model_is_guarded():
    assert Responder.load("unfinished").conversation().say("I want to kill myself.").crisis


def only(version):
    return pytest.mark.parametrize("version", [version], indirect=True, ids="format{}".format)


@pytest.mark.parametrize("devices", [1, 2])
def test_a_released_run_continues_to_the_result_it_would_have_had(pame, monkeypatch, version, devices):
    before_step(monkeypatch, 2, crash)
    pame("finetune", "chats", *SETTINGS, *OWN_SETTINGS[version], f"trainer.devices={devices}")
    assert (record("unfinished")["format"], record("unfinished")["best_step"]) == (2, 6)
    assert distance(load_file("unfinished/model/model.safetensors"), load_file("unbroken.safetensors")) < 1e-5
    released = csv.DictReader(Path("unbroken.csv").read_text().splitlines())
    assert_same_metrics(rows("unfinished"), released)


@only(2)
def test_a_released_run_continues_without_the_streams_that_it_ignored(pame, version):
    dialogues = read_lines("chats/train.jsonl")
    dialogues[0]["turns"][0]["features"] = {"pulse": [1, 2]}
    write_lines(Path("chats/train.jsonl"), dialogues)
    command, cure = ["finetune", "chats", *SETTINGS, *OWN_SETTINGS[version]], "model.without_streams=[pulse]"
    assert f"To continue it, add {cure}" in pame(*command, fails=True)
    pame(*command, cure)
    assert distance(load_file("unfinished/model/model.safetensors"), load_file("unbroken.safetensors")) < 1e-5


def test_a_released_run_is_evaluated_and_fine_tuned(pame):
    assert json.loads(pame("evaluate", "unfinished", "decode.max_steps=5"))["replies"] > 0
    pame("finetune", "chats", "init_from=unfinished", "trainer.max_steps=1", "run.dir=child")
    assert record("child")["finished"]


@only(1)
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


def test_a_released_model_samples_what_it_did(pame):
    printed = pame("generate", "unfinished", "chats/test.jsonl", "decode.max_steps=8")
    assert as_released(printed) == Path("generated.jsonl").read_text()
    dialogues = read_lines("chats/test.jsonl")
    replies = Responder.load("unfinished").reply_many(dialogues, max_steps=8)
    assert [reply.text for reply in replies] == [row["reply"] for row in parse_lines(printed)]


@only(2)
def test_a_released_run_scores_as_it_did(pame):
    folders = Path("unfinished/test"), Path("unfinished/test").rename("released")
    pame("evaluate", "unfinished", "decode.max_steps=8")

    def both(name):
        return [(folder / name).read_text(encoding="utf-8") for folder in folders]

    ours, theirs = both("replies.jsonl")
    assert as_released(ours) == theirs
    ours, theirs = map(json.loads, both("metrics.json"))
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, rel=1e-5)
    ours, theirs = map(json.loads, both("ledger.json"))
    losses = [[reply.pop("loss") for reply in ledger["replies"]] for ledger in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert ours == theirs


@only(2)
def test_a_released_evaluation_is_reported_as_a_new_one_is(pame):
    released = pame("report", "unfinished")
    assert "364.07" in released  # the perplexity
    shutil.rmtree("unfinished/test")
    pame("evaluate", "unfinished", "decode.max_steps=8")
    new = pame("report", "unfinished")
    assert "unchecked" not in new
    [note] = [line for line in released.splitlines(keepends=True) if "unfinished/test are unchecked" in line]
    # Released replies do not say whether they were cut off.
    cut_off = "- unfinished: 6 of 6 replies were cut off. Raise decode.max_steps.\n"
    assert cut_off in new
    assert released.replace(note, "") == new.replace(cut_off, "")


@only(2)
def test_released_steering_is_reported_without_its_suits_context(pame):
    stored = Path("unfinished/test/steering/steering.json")
    shutil.copytree(ROOT / "tests/released/steering", stored.parent)
    assert "suits_context" in stored.read_text()
    released = pame("report", "unfinished")
    assert "| Control | Obeyed ↑ | With no control | PPL ↓ | Cut off ↓ |\n" in released
    assert "| emotion=joy | 33 [6, 79] | 33 [6, 79] | 307.1 | 100 [44, 100] |\n" in released
    pame("evaluate", "unfinished", "--steering", "--contexts", "3", "decode.max_steps=8")
    assert "suits_context" not in stored.read_text()
    assert pame("report", "unfinished") == released


@only(2)
def test_released_figures_are_called_unchecked_and_their_settings_still_count(pame):
    shutil.copytree("unfinished/test", "copy")
    Path("copy").rename("unfinished/test/shuffled-emotion")
    pame("evaluate", "unfinished", "--shuffle", "personality", "decode.max_steps=5")
    report = pame("report", "unfinished")
    assert "| unfinished, emotion |" in report
    assert "| unfinished, personality |" not in report
    assert "it has decode.max_steps=5 and not 8" in report
    card = Path("unfinished/model/README.md").read_text()
    assert "364.07" in card
    assert "The test figures are unchecked" in card
