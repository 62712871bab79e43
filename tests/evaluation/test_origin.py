"""No figure is shown for weights that are gone, or tested against one of other data or settings."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

from pame import finetune
from pame.dialogue import SPLITS, Media
from pame.evaluation import card, evaluate
from pame.evaluation.module import EvaluationModule
from support.made_up import random_dialogues, small, write_corpus, write_dialogues

QUICK = "decode.max_steps=2"


@pytest.fixture(scope="module")
def trained(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    settings = [*small(base)[2:], f"run.dir={folder / 'run'}", "trainer.max_steps=1", QUICK]
    return finetune(write_corpus(folder / "chats"), *settings, configs=["tiny"])


@pytest.fixture
def run(trained, pame):
    return shutil.copytree(trained, Path("run"))


def train_on(run):
    """What a later save does to it."""
    path = Path(run, "model/model.safetensors")
    save_file({key: value * 2 for key, value in load_file(path).items()}, "saved")
    Path("saved").replace(path)


def after(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def patched(*arguments):
        monkeypatch.setattr(owner, name, original)
        result = original(*arguments)
        action()
        return result

    monkeypatch.setattr(owner, name, patched)


def reworded(dialogues):
    """Another first turn changes no reference, label or count."""
    return [replace(d, turns=(replace(d.turns[0], text="far far"), *d.turns[1:])) for d in dialogues]


def test_figures_of_replaced_weights_leave_the_report_and_the_card(pame, run, caplog):
    old = json.loads(pame("evaluate", run))["ppl"]
    pame("evaluate", run, "--shuffle", "personality")
    pame("evaluate", run, "--steering", "--contexts", "2")
    shutil.copytree(run, "copy", copy_function=shutil.copyfile)  # with other times
    report = pame("report", "copy")
    assert all(part in report for part in (f"{old:.2f}", "| copy, personality |", "Steering: copy"))
    assert "unchecked" not in report
    assert "unknown keys" not in caplog.text

    train_on(run)
    assert "is of other weights than run has now" in pame("report", run, fails=True)
    for command in (
        ("score", run),
        ("score", run / "test/shuffled-personality"),
        ("judge", run, "--model", "unused"),
        ("survey", "export", "copy", run, "--out", "sheets"),
    ):
        assert "of other weights than its run has now" in pame(*command, fails=True)
    assert pame("score", run / "test/replies.jsonl") == pame("score", "copy")
    pame("evaluate", run, "--split", "valid")
    text = (run / "model/README.md").read_text()
    assert f"{old:.2f}" not in text
    assert "test figures are not these weights'" in text
    pame("evaluate", run)
    report = pame("report", run)
    assert not any(part in report for part in (f"{old:.2f}", "| run, personality |", "Steering: run"))
    assert "it has other weights" in report
    assert "steering is of other weights" in report

    shutil.rmtree("copy/model")
    assert "no longer in copy" in pame("report", "copy")


def test_weights_that_are_replaced_during_an_evaluation_leave_no_figures(pame, run, monkeypatch, caplog):
    after(monkeypatch, evaluate, "load_for_answering", lambda: train_on(run))
    assert "replaced while they were read" in pame("evaluate", run, fails=True)
    after(monkeypatch, EvaluationModule, "test_step", lambda: train_on(run))
    pame("evaluate", run)
    assert "are not stored" in caplog.text
    assert not (run / "test").exists()

    after(monkeypatch, card, "_card", lambda: train_on(run))
    ppl = json.loads(pame("evaluate", run))["ppl"]
    assert f"{ppl:.2f}" not in (run / "model/README.md").read_text()


def test_an_evaluation_that_is_cut_short_is_not_taken_for_the_one_before(pame, run, monkeypatch):
    def fail(*_):
        raise OSError("power cut")

    pame("evaluate", run)
    train_on(run)
    monkeypatch.setattr(evaluate, "_write", fail)
    pame("evaluate", run, fails=True)
    assert "not from one evaluation" in pame("report", run, fails=True)


def test_a_control_may_differ_from_its_plain_figures_only_in_the_shuffle(pame, run):
    def report(*settings):
        pame("evaluate", run, "--shuffle", "personality", *settings)
        return pame("report", run)

    pame("evaluate", run)
    test = random_dialogues(3, 6)
    typed = [replace(d, turns=(replace(d.turns[0], personality="ESTJ"), *d.turns[1:])) for d in test]
    for setting, cause in (
        ("decode.top_p=0.1", "decode.top_p=0.1 and not 0.8"),
        (f"data.name={write_corpus(Path('reworded'), test=reworded(test))}", "other dialogues"),
        (f"data.name={write_corpus(Path('typed'), test=typed)}", "other labels, types or streams"),
    ):
        assert f"it has {cause}." in (text := report(setting))
        assert "Shuffled controls" not in text
    assert "| run, personality |" in report("decode.batch_size=2", f"data.name={write_corpus(Path('moved'))}")


def test_a_control_on_other_pictures_is_left_out(pame, finetune, corpus, vit):
    def pictured(dialogue):
        turns = (replace(turn, media=Media(corpus / f"{len(turn.text) % 3}.png")) for turn in dialogue.turns)
        return replace(dialogue, turns=tuple(turns))

    write_corpus(
        corpus, **{split: [*map(pictured, random_dialogues(n, 4))] for n, split in enumerate(SPLITS)}
    )
    for number, colour in enumerate(("red", "green", "blue")):
        Image.new("RGB", (32, 32), colour).save(corpus / f"{number}.png")
    finetune(f"vision.encoder={vit}", "vision.workers=1", QUICK)
    pame("evaluate", "run", "--shuffle", "pictures")
    pame("evaluate", "run")
    assert "| run, pictures |" in pame("report", "run")
    Image.new("RGB", (32, 32), "white").save(corpus / "0.png")
    pame("evaluate", "run")
    assert "it has other labels, types or streams" in pame("report", "run")


def test_runs_are_paired_across_settings_but_not_across_data_or_within_seeds(pame, run, base):
    other = write_corpus(Path("reworded"), test=reworded(random_dialogues(3, 6)))
    for name, setting in (
        ("seed-0", "seed=0"),
        ("seed-1", "decode.top_p=0.1"),
        ("other", f"data.name={other}"),
    ):
        pame("evaluate", shutil.copytree(run, Path("row", name)), setting)
    pame("baseline", other, f"model.base={base}", "--out", "untuned")
    report = pame("report", "row/seed-0", "row/seed-1", "row/other", "untuned")
    changes = report.partition("## Change")[2].partition("##")[0]
    lines = {line.split(" | ")[0][2:]: line for line in changes.splitlines() if line.startswith("| ")}
    assert "p=" in lines["seed-1"]
    assert all("other items" in lines[name] and "p=" not in lines[name] for name in ("other", "untuned"))
    assert "decode.top_p=0.1 and not 0.8" in pame("report", "row", fails=True)


def test_ablate_evaluates_again_what_no_longer_matches(pame, corpus, base, monkeypatch):
    def evaluations():
        done = []
        with monkeypatch.context() as patch:
            write = evaluate._write
            patch.setattr(
                evaluate, "_write", lambda folder, *rest: (done.append(folder.name), write(folder, *rest))
            )
            pame(
                "ablate",
                corpus,
                *small(base),
                "--rows",
                "full",
                "--dir",
                "table",
                "trainer.max_steps=1",
                QUICK,
                "data.cut_long_turns=true",
            )
        return done

    run, every = "table/full/seed-0", evaluations()
    assert {"shuffled-personality", "test"} <= {*every}
    assert evaluations() == []
    pame("evaluate", run, "--shuffle", "personality", "seed=5")
    assert evaluations() == ["shuffled-personality"]
    train_on(run)
    assert {"shuffled-personality", "test"} <= {*evaluations()}
    first, *others = random_dialogues(3, 6)
    for emotion in ("joy", "fear"):  # other words, and then only another label
        long = replace(first.turns[0], text="far " * 200, emotion=emotion)
        write_dialogues(corpus / "test.jsonl", [replace(first, turns=(long, *first.turns[1:])), *others])
        assert {"shuffled-personality", "test"} <= {*evaluations()}
    assert evaluations() == []
