"""From voices and features of one's own to figures, where only that stream shows the emotion."""

import csv
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

import pame as api
from pame import Responder, UserError
from pame.model.fusion import CrossAttention
from pame.runs.saved_model import load_bundle
from support.files import parse_lines, read_lines, write_lines
from support.made_up import LABELS, small
from support.made_up_media import MELD_FOLDERS, write_iemocap, write_video
from support.made_up_streams import PITCHES, dialogues_with, like_meld, tone, vectors, write_sound
from support.runs import WITHOUT_DROPOUT, assert_identical, before_step, crash, distance, record, weights
from support.served import noise

QUICK = ["init_from=null", "optim.patience=null", "decode.max_steps=2"]


def train(base, data, folder, *settings):
    return api.finetune(data, *QUICK, f"model.base={base}", f"run.dir={folder}", *settings, configs=["tiny"])


def write_splits(folder, splits):
    folder.mkdir(exist_ok=True)
    for split, dialogues in splits.items():
        write_lines(folder / f"{split}.jsonl", dialogues)
    return folder


@pytest.fixture(scope="module")
def by_features(base, tmp_path_factory):
    """A run on arrays in memory, and its data."""
    data = dialogues_with(lambda label, _, rng: {"features": {"covarep": vectors(label, rng)}}, (160, 8, 50))
    return train(base, data, tmp_path_factory.mktemp("run"), "trainer.max_epochs=3"), data


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """A corpus with a recording and a file of features for each turn."""
    folder = tmp_path_factory.mktemp("both")

    def keys(label, name, rng):
        write_sound(folder / f"{name}.wav", tone(PITCHES[label] * rng.uniform(0.97, 1.03)))
        np.save(folder / f"{name}.npy", vectors(label, rng))
        return {"audio": f"{name}.wav", "features": {"covarep": f"{name}.npy"}}

    return write_splits(folder, dialogues_with(keys, (10, 2, 3)))


def test_a_label_that_only_features_show_is_learnt_and_lost_by_shuffling_them(by_features):
    plain, shuffled = (api.evaluate(by_features[0], shuffle=name) for name in (None, "covarep"))
    assert plain["emotion_accuracy"] >= 90
    assert shuffled["emotion_accuracy"] < 35  # of 200 turns, with four labels
    with pytest.raises(UserError, match="Did you mean 'covarep'"):
        api.evaluate(by_features[0], shuffle="covarp")
    with pytest.raises(UserError, match="perceives no audio"):
        api.evaluate(by_features[0], shuffle="audio")


def test_a_stream_reaches_the_head_without_attention_too(by_features, monkeypatch):
    monkeypatch.setattr(CrossAttention, "forward", lambda _, states, *__: torch.zeros_like(states))
    responder, dialogues = Responder.load(by_features[0]), by_features[1]["test"][:15]
    right = [
        label.emotion == turn["emotion"]
        for dialogue in dialogues
        for label, turn in zip(responder.label(dialogue["turns"]), dialogue["turns"], strict=True)
    ]
    assert np.mean(right) > 0.7  # of 60 turns, with four labels


def test_the_api_and_the_commands_agree_whatever_rows_share_a_batch(pame, by_features, caplog):
    run, turns = by_features[0], by_features[1]["test"][0]["turns"]
    responder, file = Responder.load(run), run / "given-dialogues/test.jsonl"
    assert responder.streams == ("covarep",)
    assert len({len(turn["features"]["covarep"]) for turn in turns}) > 1
    printed, labels = parse_lines(pame("label", run, file)), responder.label(turns)
    assert [label.emotion for label in labels] == [turn["emotion"] for turn in turns]
    assert {tuple(row["streams"]) for row in printed} == {("covarep",)}
    for stop, label, row in zip(range(1, 5), labels, printed, strict=False):
        alone = responder.reply(turns[:stop])  # which reads one turn's rows, so none is padded
        for chances in (label.emotion_probabilities, row["emotion_probabilities"]):
            assert chances == pytest.approx(alone.emotion_probabilities, rel=1e-3)
    assert parse_lines(pame("generate", run, file))[0]["reply"] == alone.text

    conversation, rng = responder.conversation(), random.Random(1)
    for label in LABELS:
        reply = conversation.say("we run", features={"covarep": torch.tensor(vectors(label, rng))})
        assert (reply.emotion, reply.streams) == (label, ("covarep",))
    conversation.save("saved.jsonl")
    saved = parse_lines(pame("label", run, "saved.jsonl"))
    assert tuple(row["emotion"] for row in saved if row["streams"]) == LABELS
    assert conversation.say("no", audio="a.wav", features={"gaze": [1, 2]}).streams == ()
    assert ("without sound" in caplog.text, "without the features 'gaze'" in caplog.text) == (True, True)
    for wrong, message in (
        ([1, 2], "have 2 numbers, and those of 'covarep' in training have 74"),
        ("a.npy", "missing"),
    ):
        with pytest.raises(UserError, match=message):
            conversation.say("no", features={"covarep": wrong})


def test_a_later_stage_keeps_a_stream_unless_its_width_changes(by_features, tmp_path, caplog):
    def child(name, keys):
        settings = [f"init_from={by_features[0]}", f"run.dir={tmp_path / name}", "trainer.max_steps=1"]
        return api.finetune(dialogues_with(keys), *settings, "decode.max_steps=1")

    same = child("same", lambda label, _, rng: {"features": {"covarep": vectors(label, rng), "gaze": [1, 2]}})
    assert api.evaluate(same)["emotion_accuracy"] >= 90
    assert load_bundle(same).senses.widths == {"covarep": 74, "gaze": 2}
    assert Responder.load(child("text", lambda *_: {})).streams == ("covarep",)
    assert "afresh" not in caplog.text
    assert load_bundle(child("narrow", lambda *_: {"features": {"covarep": [1, 2]}})).senses.widths == {
        "covarep": 2
    }
    assert "another width of 'covarep'" in caplog.text


def test_held_out_dialogues_do_not_get_the_features_of_the_runs_own(base, tmp_path, caplog):
    dialogues, file = dialogues_with(lambda *_: {})["train"], tmp_path / "all.npz"
    np.savez(file, **{f"{n}:{index}": [n, index] for n in range(1, 9) for index in range(4)})
    run = train(base, dialogues, tmp_path / "run", setting := f"data.features.gaze={file}")
    other = [{"turns": dialogues[0]["turns"][::-1]}]
    api.evaluate(run, setting, data=other)
    assert "is scored without" not in caplog.text
    api.evaluate(run, data=other)
    assert "trained with gaze, and is scored without" in caplog.text


def test_a_run_resumes_exactly_and_only_on_the_same_features(pame, both, base, whisper, monkeypatch):
    corpus = Path(shutil.copytree(both, "chats"))
    command = ["finetune", corpus, *small(base), f"audio.encoder={whisper}", "trainer.max_epochs=2"]
    pame(*command, "run.dir=unbroken")
    with monkeypatch.context() as patch:
        before_step(patch, 3, crash)
        pame(*command, "run.dir=run", fails=True)
    np.save(file := corpus / "train0_0.npy", (before := np.load(file)) + 1)
    assert "the corpus has changed" in pame(*command, "run.dir=run", fails=True)
    np.save(file, before)
    pame(*command, "run.dir=run")
    assert_identical("run", "unbroken")
    assert (record("run")["turns_with_audio"], record("run")["turns_with_covarep"]) == (40, 40)


def test_two_ranks_learn_the_same_from_a_stream_that_most_batches_lack(base, tmp_path):
    data = dialogues_with(
        lambda label, _, rng: {"features": {"gaze": vectors(label, rng)}} if rng.random() < 0.15 else {}
    )
    settings = [*WITHOUT_DROPOUT, "model.stream_dropout=0", "data.batch_size=2"]
    one, two = (train(base, data, tmp_path / str(n), *settings, f"trainer.devices={n}") for n in (1, 2))
    assert 0 < record(one)["turns_with_gaze"] < 8
    assert distance(weights(one), weights(two)) < 1e-3


def test_an_emotion_encoder_learns_from_a_stream_too(base, raters, by_features, tmp_path):
    encoder = shutil.copytree(raters / "roberta", tmp_path / "encoder")
    AutoTokenizer.from_pretrained(encoder, cls_token="<s>", sep_token="</s>").save_pretrained(encoder)
    settings = [f"model.emotion_encoder={encoder}", "optim.reply_weight=0", "trainer.max_epochs=4"]
    run = train(base, by_features[1], tmp_path / "run", *settings)
    plain, shuffled = (api.evaluate(run, shuffle=name)["emotion_accuracy"] for name in (None, "covarep"))
    assert plain >= 90
    assert shuffled < 35


def test_ablate_has_a_row_and_a_control_for_each_stream(pame, both, base, whisper, monkeypatch):
    command = ["ablate", both, *small(base), f"audio.encoder={whisper}", "decode.max_steps=1", "--dir", "t"]
    monkeypatch.setattr("pame.training.ablation.TABLE", ["full"])
    rows = [Path(line).name for line in pame(*command).splitlines()]
    assert rows == ["full", "no_audio", "no_covarep"]
    streams = [Responder.load(f"t/{row}/seed-0").streams for row in rows]
    assert [sorted(names) for names in streams] == [["audio", "covarep"], ["covarep"], ["audio"]]
    controls = {path.parent.name for path in Path("t/full/seed-0/test").glob("*/metrics.json")}
    assert controls >= {"shuffled-audio", "shuffled-covarep"}


def write_heard_meld(root):
    """Its clips all look alike, and its ids start again in each split."""
    rng, picture = random.Random(0), noise(0, (16, 16))
    for label, pitch in PITCHES.items():
        write_sound(root / f"{label}.mp4", like_meld(tone(pitch, 0.2)), codec="aac", picture=picture)
    for (split, folder), count in zip(MELD_FOLDERS.items(), (24, 2, 6), strict=True):
        rows = [["Utterance", "Speaker", "Emotion", "Dialogue_ID", "Utterance_ID"]]
        rows += [["we run", "AB"[n % 2], rng.choice(LABELS), *divmod(n, 4)] for n in range(4 * count)]
        (root / folder).mkdir()
        for _, _, label, dialogue, turn in rows[1:]:
            shutil.copy(root / f"{label}.mp4", root / folder / f"dia{dialogue}_utt{turn}.mp4")
        np.savez(root / split, **{f"dia{d}_utt{u}": vectors(label, rng) for _, _, label, d, u in rows[1:]})
        with (root / f"{split}_sent_emo.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return root


def test_meld_from_its_clips_sound_or_from_attached_features(pame, base, whisper, tmp_path, caplog):
    root = write_heard_meld(tmp_path / "meld")
    write_video(mute := root / "train_splits/dia0_utt0.mp4", [noise(0, (16, 16))] * 2)
    command = ["finetune", "meld", *small(base), *QUICK, "-c", "no_vision", f"data.root={root}"]
    command += ["trainer.max_epochs=6", "data.batch_size=2", "model.stream_dropout=0", "audio.segments=1"]
    for name, setting in (("audio", f"audio.encoder={whisper}"), ("face", "data.features.face=meld")):
        pame(*command, setting, f"run.dir={name}")
        assert Responder.load(name).streams == (name,)
        assert json.loads(pame("evaluate", name))["emotion_accuracy"] >= 90
        assert json.loads(pame("evaluate", name, "--shuffle", name))["emotion_accuracy"] < 55
    assert "dia0_utt0.mp4 (dialogue train_dia0, turn 1): has no sound track" in caplog.text
    report = json.loads(pame("features", "meld", "--root", root, "-c", "no_vision", "init_from=audio"))
    assert report["audio"]["splits"]["train"] == {"turns": 96, "with_sound": 95, "encoded": 0}

    scale = np.concatenate([tone(pitch, 0.2) for pitch in PITCHES.values()])
    keys = {"speaker": "A", "text": "we run", "audio": write_sound(tmp_path / "scale.wav", scale / 6).name}
    turns = [keys | {"audio_start": n / 5, "audio_end": (n + 1) / 5} for n in range(4)]
    printed = parse_lines(pame("label", "audio", write_lines("ask.jsonl", [{"turns": turns}])))
    labels = (responder := Responder.load("audio")).label(read_lines("ask.jsonl")[0])
    for label, row in zip(labels, printed, strict=True):
        assert label.emotion_probabilities == pytest.approx(row["emotion_probabilities"], rel=1e-3)
    assert len({label.emotion for label in labels}) > 1
    conversation = responder.conversation()
    assert conversation.say("no", root / "train_splits/dia0_utt1.mp4").streams == ("audio",)
    assert "without pictures" not in caplog.text
    assert conversation.say("no", noise(0)).streams == ()
    assert "without pictures" in caplog.text
    with pytest.raises(UserError, match="has no sound track"):
        conversation.say("no", mute)
    with pytest.raises(UserError, match=r"zeros\.wav: is silent"):
        conversation.say("no", audio=write_sound(tmp_path / "zeros.wav", np.zeros(8000)))


def test_iemocaps_recordings_are_heard_only_if_an_encoder_is_named(pame, base, whisper, tmp_path, caplog):
    root = write_iemocap(tmp_path / "usc", turns=2, dialogues=1)
    for video in list(root.rglob("*.avi")):
        write_sound(video.parents[2] / "wav" / f"{video.stem}.wav", np.stack([tone(300, 2), tone(500, 2)]))
        video.unlink()
    command = ["finetune", "iemocap", *small(base), *QUICK, f"data.root={root}"]
    pame(*command, "run.dir=deaf")
    pame("evaluate", "deaf")
    assert (Responder.load("deaf").streams, "without sound" in caplog.text) == ((), False)
    pame(*command, f"audio.encoder={whisper}", "run.dir=run")
    assert record("run")["turns_with_audio"] == record("run")["turns"]
    [turn, _] = parse_lines(pame("data", "export", "iemocap", "--split", "test", "--root", root))[0]["turns"]
    assert (Path(turn["audio"]).parent.name, turn["audio_start"], turn["audio_end"]) == ("wav", 0.05, 0.9)


def test_lost_or_silent_files_stop_training_with_the_cure(pame, both, base, whisper):
    corpus = Path(shutil.copytree(both, "chats"))
    command = ["finetune", corpus, *small(base), f"audio.encoder={whisper}"]
    for path in corpus.glob("*.wav"):
        write_sound(path, np.zeros(1600))
    assert "is silent. Fetch them again, or train with `-c no_audio`" in pame(*command, fails=True)
    for path in corpus.glob("*.npy"):
        path.unlink()
    assert "train with model.without_streams=[covarep]" in pame(*command, fails=True)
    assert "Did you mean 'covarep'" in pame(*command, "model.without_streams=[covarp]", fails=True)
