"""From video files to figures through the normal commands, where only the picture shows the emotion."""

import json
import logging
import shutil
from pathlib import Path

import pytest

from pame.config import flatten
from pame.runs.saved_model import load_bundle
from support.files import read_lines, write_lines
from support.made_up import random_dialogues, small, write_corpus
from support.made_up_media import save_vit, write_iemocap, write_meld

RECIPE = ["trainer.max_epochs=12", "data.batch_size=4", "optim.patience=null", "vision.frames=2"]


@pytest.fixture(scope="module")
def meld(tmp_path_factory):
    return write_meld(tmp_path_factory.mktemp("meld"), (24, 4, 12))


@pytest.fixture
def finetune(pame, meld, base, vit):
    def run(*arguments, **options):
        settings = [*small(base), f"data.root={meld}", f"vision.encoder={vit}", "run.dir=run"]
        return pame("finetune", "meld", *settings, *arguments, **options)

    return run


def figures(pame, *arguments):
    return json.loads(pame("evaluate", "run", *arguments))


def ask(meld, *clips):
    turns = (
        {"speaker": "A", "text": "we run home", "media": str(meld / "train_splits" / clip)} for clip in clips
    )
    return write_lines("ask.jsonl", ({"turns": [turn]} for turn in turns))


def test_meld(pame, finetune, meld):
    finetune(*RECIPE)
    seeing = figures(pame)
    assert (seeing["emotion_accuracy"] >= 90, seeing["with_picture"]) == (True, seeing["replies"])
    answers = pame("generate", "run", ask(meld, *(f"dia{n}_utt0.mp4" for n in range(6)))).splitlines()
    shown = [row.split(",")[2] for row in (meld / "train_sent_emo.csv").read_text().splitlines()[1:25:4]]
    assert [json.loads(answer)["emotion"] for answer in answers] == shown

    finetune(*RECIPE, "-c", "no_vision", "run.overwrite=true", "vision.encoder=./never-loaded")
    blind = figures(pame)
    assert (blind["emotion_accuracy"] < 45, blind["with_picture"]) == (True, 0)


def test_iemocap_sees_the_speakers_half_and_scores_scripts_apart(pame, base, vit, tmp_path):
    root = write_iemocap(tmp_path / "usc", turns=10, dialogues=4)
    pame(
        "finetune",
        "iemocap",
        *small(base),
        f"data.root={root}",
        f"vision.encoder={vit}",
        "run.dir=run",
        *RECIPE,
        "trainer.max_epochs=25",
    )
    whole = figures(pame)
    assert whole["emotion_accuracy"] >= 90
    assert "fixed in training" in pame("evaluate", "run", "data.iemocap_classes=4", fails=True)
    ids = [row["id"] for row in read_lines("run/test/replies.jsonl")]
    assert ids == sorted(ids)
    for path in root.glob("Session5/dialog/*/*script*.txt"):
        path.unlink()
    alone = figures(pame)
    assert flatten(whole["improvised"]) == pytest.approx(flatten(alone.pop("improvised")), rel=1e-5)
    assert flatten(whole["improvised"]) == pytest.approx(flatten(alone), rel=1e-5)
    assert (whole["replies"], whole["scripted"]["replies"], whole["improvised"]["replies"]) == (36, 18, 18)


def test_a_run_reports_its_pictures_and_names_bad_clips(finetune, meld, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    root = shutil.copytree(meld, tmp_path / "copy")
    (root / "train_splits/dia3_utt1.mp4").write_bytes(b"not a clip")
    finetune(f"data.root={root}")
    assert "dia3_utt1.mp4 (dialogue train_dia3, turn 2): cannot be decoded" in caplog.text
    assert "meld, train: 95 of 96 turns have a picture" in caplog.text
    assert "text-only" not in caplog.text
    assert json.loads(Path("run/run.json").read_text())["turns_with_picture"] == 95
    shutil.rmtree(root / "dev_splits_complete")
    assert f"looked in {root}/dev_splits_complete" in finetune(
        f"data.root={root}", "run.dir=other", fails=True
    )


def test_mostly_unreadable_clips_are_an_error(finetune, meld, tmp_path):
    root = shutil.copytree(meld, tmp_path / "copy")
    for clip in root.glob("train_splits/*"):
        clip.write_text("version https://git-lfs.github.com/spec/v1")
    assert "96 of 96 training clips or images give no picture" in finetune(f"data.root={root}", fails=True)


def test_a_corrupt_or_missing_clip_calls_for_no_encoder(pame, finetune, meld, vit, tmp_path, caplog):
    root, folder = shutil.copytree(meld, tmp_path / "copy"), shutil.copytree(vit, tmp_path / "encoder")
    (root / "dev_splits_complete/dia0_utt0.mp4").write_bytes(b"not a clip")
    finetune(f"data.root={root}", f"vision.encoder={folder}")
    shutil.rmtree(folder)
    assert figures(pame, "--split", "valid")["with_picture"] == 11
    assert json.loads(pame("generate", "run", ask(meld, "lost.mp4")))["reply"]
    assert "lost.mp4 (dialogue 1, turn 1): missing" in caplog.text


def test_inference_uses_the_encoder_of_training_and_no_other(pame, finetune, meld, vit, tmp_path):
    folder = shutil.copytree(vit, tmp_path / "encoder")
    finetune(f"vision.encoder={folder}")
    before = figures(pame)
    save_vit(folder, seed=1)
    assert figures(pame) == before  # from the store
    assert "other weights or preprocessing" in pame(
        "generate", "run/model", ask(meld, "dia0_utt0.mp4"), fails=True
    )
    assert json.loads(pame("generate", "run/model", "ask.jsonl", f"vision.encoder={vit}"))["reply"]
    assert "fixed in training" in pame("evaluate", "run", "vision.frames=1", fails=True)


def test_text_needs_no_encoder_and_a_text_only_model_ignores_pictures(
    pame, finetune, meld, base, vit, tmp_path, caplog
):
    folder, chats = shutil.copytree(vit, tmp_path / "encoder"), write_corpus(tmp_path / "chats")
    finetune(f"vision.encoder={folder}")
    shutil.rmtree(folder)
    assert len(pame("generate", "run", chats / "test.jsonl").splitlines()) == len(random_dialogues(3, 6))
    pame("evaluate", "run", f"data.name={chats}")
    for warning in ("is scored without", "the corpus lacks 'disgust'", "figures for chats will replace"):
        assert warning in caplog.text
    pame("finetune", chats, *small(base))
    pame("generate", "checkpoints/chats", ask(meld, "dia0_utt0.mp4"))
    assert "trained without pictures" in caplog.text


def test_a_later_stage_inherits_the_encoder_and_says_when_it_is_changed(
    pame, finetune, meld, tmp_path, caplog
):
    finetune("vision.frames=2")
    again = ["finetune", "meld", "init_from=run", f"data.root={meld}", "trainer.max_steps=1"]
    pame(*again, "run.dir=same")
    assert load_bundle(Path("same")).senses == load_bundle(Path("run")).senses
    report = json.loads(pame("features", "meld", "init_from=run", "--root", meld))
    assert report["splits"]["train"]["encoded"] == 0
    assert "another vision encoder" not in caplog.text
    pame(*again, "run.dir=changed", f"vision.encoder={save_vit(tmp_path / 'other', seed=1)}")
    assert "another vision encoder" in caplog.text


def test_an_unfinished_run_is_not_continued_with_other_features(finetune, vit, tmp_path):
    folder = shutil.copytree(vit, tmp_path / "encoder")
    finetune(f"vision.encoder={folder}")
    Path("run/run.json").write_text('{"format": 1, "finished": false}')
    save_vit(folder, seed=1)
    assert "other pictures" in finetune(f"vision.encoder={folder}", fails=True)
