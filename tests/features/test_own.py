"""A user's own features, from the files that hold them to a stream."""

import json
from functools import partial

import numpy as np
import pytest
import torch

from pame.config import DataConfig
from pame.data_modules.corpora import open_corpus
from pame.data_modules.streams import checked_own_stream
from pame.errors import UserError
from pame.features.own import named_by_turn, own_stream
from support.files import write_lines

ROWS = np.arange(6.0).reshape(2, 3)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*turns, name="chats.jsonl"):
    write_lines(name, [{"id": "d", "turns": [{"speaker": "A", "text": "yes"} | keys for keys in turns]}])
    return open_corpus(DataConfig(name)).dialogues


def stream_of(dialogues):
    stream = own_stream("face", dialogues, partial(named_by_turn, "face"))
    return [vectors().tolist() for vectors in stream.by_turn.values()]


def test_every_layout_gives_the_same_vectors(tmp_path):
    np.save("one.npy", ROWS)
    np.save("batch.npy", np.asfortranarray(ROWS[None].astype(">f2")))
    np.savez("alone.npz", ROWS.astype(int))
    np.savez("by_stream.npz", voice=ROWS + 1, face=ROWS)
    np.savez_compressed("all.npz", **{"d:0": ROWS + 1, "d:4": ROWS, "7": ROWS})
    sources = ["one.npy", "batch.npy", "alone.npz", "by_stream.npz", "all.npz", ROWS.tolist()]
    turns = [
        *({"features": {"Face": source}} for source in sources),
        {"id": 7, "features": {"face": "all.npz"}},
    ]
    assert stream_of(read(*turns, {}, {"features": {"face": None}})) == [ROWS.tolist()] * 7
    table = "dialogue_id,speaker,text,turn_id,Features.Face\nd,A,yes,7,all.npz\nd,B,no,8,one.npy\nd,A,so,9,\n"
    (tmp_path / "chats.csv").write_text(table)
    assert stream_of(open_corpus(DataConfig("chats.csv")).dialogues) == [ROWS.tolist()] * 2


def test_many_rows_are_averaged_over_equal_stretches():
    [rows] = stream_of(read({"features": {"face": np.arange(64.0)[:, None].tolist()}}))
    assert rows == np.arange(64.0).reshape(16, 4).mean(1, keepdims=True).tolist()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((2, 4)), "its vectors have 4 numbers, and those of .*turn 1 have 3"),
        (ROWS.T, "may be swapped"),
        (np.array([1, np.nan, 1e300]), "2 of its 3 values are NaN or infinite"),
        (np.ones((0, 3)), "the array is empty"),
        (np.ones((2, 2, 3)), r"its shape is \(2, 2, 3\)"),
        (np.array(["a", "b", "c"]), "Give an array of floats"),
        (np.array({"face": ROWS}), "PAME reads no pickles"),
    ],
)
def test_a_bad_array_is_named_with_its_turn(array, message):
    np.save("bad.npy", array)
    with pytest.raises(UserError, match=rf"bad\.npy \(dialogue d, turn 2\).*{message}"):
        stream_of(read({"features": {"face": ROWS.tolist()}}, {"features": {"face": "bad.npy"}}))


def test_other_mistakes_are_named(caplog):
    torch.save(torch.ones(3), "torch.npy")
    for features, message in [
        ({"face": "torch.npy"}, "no pickles"),
        ({"face": [[1, 2], [3]]}, "line 1, turn 1, features.face: its rows have different lengths"),
        ({"face": [1, float("nan")]}, "NaN"),
        ({"audio": [1, 2]}, "'audio' cannot name features"),
    ]:
        with pytest.raises(UserError, match=message):
            stream_of(read({"features": features}))
    np.savez("all.npz", **{"d:7": ROWS})
    assert stream_of(read({"features": {"face": "all.npz"}}, {"features": {"face": "lost.npy"}})) == []
    assert "No 'face' for 2 turns" in caplog.text
    assert "no array named d:0 or face, but such as d:7" in caplog.text


@pytest.mark.parametrize(
    "keys",
    [
        {"audio": True, "audio_start": [1]},
        {"audio": {"path": "a.wav", "array": [0.1]}},
        {"audio": "https://example.org/a.wav"},
        {"audio": "clip 3.5", "audio_start": "00:01:02"},
        {"features": [1, 2]},
        {"features": "short"},
        {
            "features": {
                "pos": "NOUN",
                "length": 3,
                "tags": ["a"],
                "none": [],
                "is it": True,
                "more": {"a": 1},
            }
        },
        {"id": {"source": 3}},
    ],
    ids=json.dumps,
)
def test_keys_that_a_corpus_has_for_other_things_are_ignored_with_a_warning(keys, caplog):
    assert read(keys) == read({})
    assert repr(next(iter(keys))) in caplog.text


def test_such_columns_are_ignored_too(tmp_path, caplog):
    (tmp_path / "chats.csv").write_text("dialogue_id,speaker,text,audio,features.length\nd,A,yes,no,3.5\n")
    assert open_corpus(DataConfig("chats.csv")).dialogues == read({})
    assert caplog.text.count("ignoring") == 2


def attached(path, split, corpus):
    settings = DataConfig(corpus, features={"face": path})
    opened = open_corpus(settings)
    stream = checked_own_stream("face", opened, split, opened.read(split), settings, None)
    return [vectors().item() for vectors in stream.by_turn.values()]


def test_attached_features_are_found_by_id_and_never_by_one_that_turns_share(tmp_path):
    for folder in ("chats", "apart/dev"):
        (tmp_path / folder).mkdir(parents=True)
    for split, text in (("train", "yes"), ("valid", "no")):  # and no test split
        read({"id": "u0", "text": text}, {"id": f"{split}1"}, name=f"{split}.jsonl")
        (tmp_path / f"{split}.jsonl").rename(f"chats/{split}.jsonl")
    np.savez("apart/train.npz", u0=1, train1=2)
    np.save("apart/dev/u0.npy", 3)
    np.savez("whole.npz", train_u0=1, train1=2, **{"dev/d:0": 3})
    for path in ("apart", "whole.npz"):
        assert [attached(path, split, "chats") for split in ("train", "valid")] == [[1, 2], [3]]
    with pytest.raises(UserError, match="u0 is a turn of several splits"):
        attached("apart/train.npz", "train", "chats")
    np.savez("other.npz", utt0=1)
    with pytest.raises(UserError, match=r"lacks 'face' for 2 of 2 turns, such as u0 or d:0, .* such as utt0"):
        attached("other.npz", "train", "chats")
    with pytest.raises(UserError, match="has no arrays for the train split"):
        attached("chats", "train", "chats")
    write_lines("chats/train.jsonl", [{"turns": [{"speaker": "A", "text": "so", "id": "u0"}]}] * 2)
    with pytest.raises(UserError, match=r"2 turns of the train split have the id u0.*like 1:0"):
        attached("apart", "train", "chats")
