"""`pame data check` says what training will find."""

import json
import logging
from pathlib import Path

import numpy as np

from support.files import write_lines
from support.made_up_media import write_meld, write_video
from support.made_up_streams import dialogues_with, tone, write_sound
from support.served import noise


def check(pame, *arguments):
    return json.loads(pame("data", "check", *arguments, "--json"))


def test_it_counts_the_replies_that_training_announces(pame, finetune, corpus, caplog):
    caplog.set_level(logging.INFO)
    settings = ["data.speaker_changes_only=true", "data.train_dialogues=10", "data.test_dialogues=3"]
    finetune(*settings)
    counts = check(pame, corpus, *settings)["splits"]
    assert f": {counts['train']['replies']} replies in" in caplog.text
    assert f"and {counts['valid']['replies']} replies to validate" in caplog.text
    assert json.loads(pame("evaluate", "run", "decode.max_steps=1"))["replies"] == counts["test"]["replies"]
    assert counts["valid"]["replies"] < check(pame, corpus)["splits"]["valid"]["replies"]


def test_it_opens_recordings_and_features(pame):
    def keys(_, name, __):
        write_sound(Path(f"{name}.wav"), tone(300, 1))
        np.save(f"{name}.npy", np.ones((2, 3)))
        return {"emotion": None, "audio": f"{name}.wav", "features": {"gaze": f"{name}.npy"}}

    splits = dialogues_with(keys, (1, 1, 1))
    splits["train"][0]["turns"][2] |= {"audio_start": 0.5, "audio_end": 4}
    splits["train"][0]["turns"][3] |= {"audio_start": 0.5, "audio_end": 1.1}
    splits["valid"][0]["turns"][0]["features"]["pulse"] = [1]
    for split, dialogues in splits.items():
        write_lines(f"{split}.jsonl", dialogues)
    write_sound(Path("train0_0.wav"), tone(0))
    Path("train0_1.npy").unlink()
    Path("valid0_1.wav").write_text("not a sound")
    np.save("test0_0.npy", np.ones(4))
    report = check(pame, ".")
    assert report["streams"] == {
        "train": {"audio": 3, "gaze": 3},
        "valid": {"audio": 3, "gaze": 4, "pulse": 1},
        "test": {"audio": 4},
    }
    expected = [
        "train0_0.wav (dialogue 1, turn 1): is silent",
        "train0_2.wav (dialogue 1, turn 3): lasts 1.0 s, and the turn ends at 4.0 s",
        "train split lacks 'gaze' for 1 turns",
        "valid0_1.wav (dialogue 1, turn 2): cannot be decoded",
        "valid split has 'pulse', which the train split does not give",
        "test0_0.npy (dialogue 1, turn 1): its vectors have 4 numbers",
    ]
    assert [words in problem for words, problem in zip(expected, report["problems"], strict=True)] == [
        True
    ] * 6
    assert "1 of 3 turns" in report["problems"][1]
    assert check(pame, ".", "model.without_streams=[audio,gaze,pulse]")["problems"] == []
    assert "gaze" in pame("data", "check", ".")


def test_it_opens_melds_clips_and_compares_their_lengths_with_the_table(pame, tmp_path):
    root = write_meld(tmp_path / "meld", (1, 1, 1))
    header, *rows = (table := root / "test_sent_emo.csv").read_text().splitlines()
    times = ['"0:59:59,900","01:00:00,320"', '"0:00:01,0","0:00:04,50"', '"0:00:01,000","0:00:04,000"', ","]
    table.write_text(
        "\n".join(map(",".join, zip([header, *rows], ["StartTime,EndTime", *times], strict=True)))
    )
    write_video(root / "output_repeated_splits_test/dia0_utt2.mp4", [noise(0, (32, 32))] * 30)
    (root / "train_splits/dia0_utt3.mp4").write_bytes(b"not a clip")
    report = check(pame, "meld", "--root", root)
    corrupt, mistimed = (problem for problem in report["problems"] if "published" not in problem)
    assert "dia0_utt3.mp4 (dialogue train_dia0, turn 4): cannot be decoded" in corrupt
    assert "1 of 4 turns" in mistimed
    assert "dia0_utt1.mp4 (dialogue test_dia0, turn 2): lasts 0.4 s, and the table says 3.0 s" in mistimed
    assert [streams["vision"] for streams in report["streams"].values()] == [3, 4, 4]
