"""Chats as `messages`, ShareGPT and ESConv have them, in each kind of file."""

import base64
import json
import random
import sys
import tracemalloc
from pathlib import Path

import pandas
import pytest

from pame.config import ColumnsConfig, DataConfig
from pame.data_modules.corpora import open_corpus
from pame.dialogue import Dialogue, Media, Turn
from pame.errors import UserError
from pame.io import json_items
from pame.io.dialogue_table import stream_dialogues
from support.files import parse_lines, write_lines

LIST = "Try:\n\n- sleep\n  - early"
SAID = [("system", "Be kind."), ("assistant", "Hi."), ("user", "I am\ntired."), ("assistant", LIST)]
TURNS = (Turn("assistant", "Hi."), Turn("user", "I am\ntired."), Turn("assistant", LIST))
SHAREGPT = {"system": "system", "user": "human", "assistant": "gpt"}
LAYOUTS = {
    "messages": {"messages": [{"role": role, "content": text} for role, text in SAID]},
    "parts": {
        "messages": [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in SAID]
    },
    "sharegpt": {"conversations": [{"from": SHAREGPT[role], "value": text} for role, text in SAID]},
    "prompt apart": {
        "system": "Be kind.",
        "messages": [{"Role": r.title(), "Content": t} for r, t in SAID[1:]],
    },
}
WRITERS = {
    "a.jsonl": write_lines,
    "lines.json": write_lines,
    "list.json": lambda path, items: path.write_text(json.dumps(items)),
    "indented.json": lambda path, items: path.write_text(json.dumps(items, indent=1), encoding="utf-8-sig"),
    "jq.json": lambda path, items: path.write_text("\n".join(json.dumps(item, indent=1) for item in items)),
    "a.parquet": lambda path, items: pandas.DataFrame(items).to_parquet(path),
}
ASK = {"role": "user", "content": "Hi"}


@pytest.fixture
def read(tmp_path):
    def read(*items, name="a.jsonl", **columns):
        WRITERS[name](tmp_path / name, list(items))
        return list(stream_dialogues(tmp_path / name, ColumnsConfig(**columns)))

    return read


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_alike_from_every_kind_of_file(read, layout, name, caplog):
    expected = [Dialogue(id, TURNS, "Be kind.", replies_by="assistant") for id in "12"]
    assert read(LAYOUTS[layout], LAYOUTS[layout], name=name) == expected
    assert not caplog.text


@pytest.mark.parametrize("name", ["a.jsonl", "list.json"])
def test_a_dialogue_may_be_a_bare_list(read, name):
    assert [d.turns for d in read(*[LAYOUTS["messages"]["messages"]] * 2, name=name)] == [TURNS] * 2


@pytest.mark.parametrize("piece", [1, 7, 64])
def test_a_list_reads_alike_wherever_its_pieces_end(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(json_items, "PIECE", piece)
    rng, path = random.Random(piece), tmp_path / "a.json"
    for _ in range(30):
        items = [{"a": ["".join(rng.choices('],["\\\n é{', k=9)), n]} for n in range(rng.randint(0, 5))]
        path.write_text(text := json.dumps(items, indent=rng.choice([None, 2])))
        assert [item.value for item in json_items.read_items(path, (), "")] == items
        path.write_text(text[: rng.randrange(1, len(text))])
        with pytest.raises(UserError, match="not valid JSON"):
            list(json_items.read_items(path, (), ""))
    path.write_text('[\n{"a": 1},\n{"a": 2},\n{"a":\nx}]')
    with pytest.raises(UserError, match="line 5: not valid JSON"):
        list(json_items.read_items(path, (), ""))


@pytest.mark.parametrize("name", ["a.jsonl", "list.json", "a.parquet"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr(json_items, "PIECE", 4096)
    monkeypatch.setattr(json_items, "PARQUET_ROWS", 16)
    peaks = []
    for size in (100, 100, 1000):  # the first warms up
        WRITERS[name](tmp_path / name, [{"id": f"{n:099}", "messages": [ASK]} for n in range(size)])
        tracemalloc.start()
        assert sum(1 for _ in stream_dialogues(tmp_path / name, ColumnsConfig())) == size
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 900 * 99  # less than the further ids would take


@pytest.mark.parametrize("roles", [("seeker", "supporter"), ("speaker", "listener")])
def test_esconv_gives_strategies_as_intents(tmp_path, roles):
    said = [(1, "Hello\n", "Question"), (0, "I am low", None), (1, "Oh.", "Other"), (1, "Why?", "Question")]
    dialog = [
        {"speaker": roles[n], "annotation": {"strategy": s} if s else {}, "content": t} for n, t, s in said
    ]
    (tmp_path / "ESConv.json").write_text(json.dumps([{"emotion_type": "sadness", "dialog": dialog}]))
    corpus = open_corpus(DataConfig(str(tmp_path)))
    [dialogue] = corpus.dialogues
    assert [(turn.speaker, turn.emotion, turn.intent) for turn in dialogue.turns[:3]] == [
        ("supporter", None, "question"),
        ("seeker", "sadness", None),
        ("supporter", None, "other"),
    ]
    assert (corpus.replies(dialogue), corpus.one_party_replies, corpus.names_are_people) == (
        [2, 3],
        True,
        False,
    )


ENCODED = base64.b64encode(b"bytes").decode()


@pytest.mark.parametrize(
    ("part", "beside", "field"),
    [
        ({"type": "image", "path": "a.png"}, {}, "media"),
        ({"type": "video", "video": "a.png"}, {}, "media"),
        ({"type": "image_url", "image_url": {"url": "a.png", "detail": "low"}}, {}, "media"),
        ({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}}, {}, "media"),
        ({"type": "image", "source": {"type": "base64", "data": ENCODED}}, {}, "media"),
        ({"type": "image"}, {"images": ["a.png"]}, "media"),
        ({"type": "audio", "audio": "a.png"}, {}, "audio"),
        ({"type": "input_audio", "input_audio": {"data": ENCODED, "format": "wav"}}, {}, "audio"),
    ],
)
def test_a_part_may_name_or_hold_a_file(read, tmp_path, part, beside, field, caplog):
    (tmp_path / "a.png").write_bytes(b"bytes")
    [dialogue] = read({"messages": [ASK | {"content": [part, {"type": "text", "text": "Look"}]}], **beside})
    assert (dialogue.turns[0].text, getattr(dialogue.turns[0], field).path.read_bytes()) == ("Look", b"bytes")
    assert not caplog.text


def test_tags_take_the_dialogues_images_in_order(read):
    images = [{"bytes": content, "path": "gone.png"} for content in (b"one", b"two")]
    said = [{"from": "human", "value": text} for text in ("<image>\nLook", "<image>")]
    [dialogue] = read({"conversations": said, "images": images}, name="a.parquet")
    assert [(t.text, t.media.path.read_bytes()) for t in dialogue.turns] == [
        ("Look", b"one"),
        ("...", b"two"),
    ]
    assert read({"conversations": said})[0].turns[1] == Turn("user", "<image>")


@pytest.mark.parametrize(
    ("message", "warning"),
    [
        ({"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}, "calls of tools"),
        ({"role": "assistant", "content": [{"type": "tool_use", "id": "1"}]}, "calls of tools"),
        ({"role": "tool", "content": "{}"}, "calls of tools"),
        ({"role": "system", "content": "Stop."}, "system messages after the first turn"),
    ],
)
def test_what_is_no_turn_is_left_out_aloud(read, caplog, message, warning):
    assert read({"messages": [ASK, message]}) == [
        Dialogue("1", (Turn("user", "Hi"),), replies_by="assistant")
    ]
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"role": "assistent"}, "the role is 'assistent'"),
        ({"content": " "}, "the text is missing"),
        ({"content": {"answer": "x"}}, "the text is missing"),
        ({"content": [{"type": "image"}]}, "its image names no file"),
        ({"content": [{"type": "image", "url": "https://example.org/a.png"}]}, ".*fetches no media"),
        ({"content": [{"type": "image", "url": "data:image/png;base64,?"}]}, "its image is not valid base64"),
    ],
)
def test_a_fault_names_its_message(read, fields, message):
    with pytest.raises(UserError, match=f"list.json, item 2, message 2: {message}"):
        read(
            {"messages": [ASK]},
            {"messages": [{"role": "system", "content": "x"}, ASK | fields]},
            name="list.json",
        )


def test_columns_name_keys_too(read):
    columns = {"dialogue_id": ["Show", "scene"], "turns": "lines", "speaker": "who", "text": "Said"}
    theirs = {"Show": 1, "scene": 2.0, "lines": [{"who": "Ana", "said": "Hi\nthere"}]}
    ours = {"id": "x", "turns": [{"speaker": "Ana", "text": "Hi\nthere"}]}
    assert read(theirs, ours, **columns) == [Dialogue(id, (Turn("Ana", "Hi there"),)) for id in ("1_2", "x")]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_an_item_may_be_a_tables_row(read, name):
    rows = [(1, "Ana", "Hi", 3), (2, "Bo", "No", None), (1, "Bo", "Ho", None)]
    items = [dict(zip(["dialogue_id", "Speaker", "said", "emotion"], row, strict=True)) for row in rows]
    expected = [Dialogue("1", (Turn("Ana", "Hi", "3"), Turn("Bo", "Ho"))), Dialogue("2", (Turn("Bo", "No"),))]
    assert read(*items, name=name, text="said") == expected
    with pytest.raises(UserError, match=r"no key text.*data\.columns"):
        read(*items, name=name)


def test_the_hubs_shards_are_one_split(tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(2):
        corpus = open_corpus(DataConfig(str(tmp_path)))
        with pytest.raises(UserError, match=["There is no", "1 files like .* 2 are due"][number]):
            corpus.read("train")
        WRITERS["a.parquet"](tmp_path / f"data/train-0000{number}-of-00002.parquet", [LAYOUTS["messages"]])
    assert [(d.id, d.turns) for d in corpus.read("train")] == [("1_1", TURNS), ("2_1", TURNS)]


def test_parquet_that_cannot_be_read_says_why(tmp_path, monkeypatch):
    (path := tmp_path / "a.parquet").write_text("{}")
    with pytest.raises(UserError, match=r"Cannot read .*a\.parquet as Parquet"):
        list(stream_dialogues(path, ColumnsConfig()))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UserError, match=r"pip install '\.\[parquet\]'"):
        list(stream_dialogues(path, ColumnsConfig()))


def test_both_exports_of_a_chat_read_back(pame):
    given = {"id": "1", **LAYOUTS["messages"]}
    write_lines(Path("train.jsonl"), [given])
    export = ["data", "export", ".", "--split", "train"]
    Path("train.jsonl").write_text(pame(*export))
    assert parse_lines(pame(*export, "--layout", "messages")) == [given]


def test_an_export_as_messages_needs_an_assistant_and_keeps_labels_and_media(pame, read, tmp_path):
    Path("train.csv").write_text(
        "dialogue_id,speaker,text,emotion,media\n1,A,Hi,joy,a.png\n1,B,Ho,,\n1,C,No,,\n"
    )
    export = ["data", "export", ".", "--split", "train", "--layout", "messages"]
    assert "data.replies_by" in pame(*export, fails=True)
    [dialogue] = read(*parse_lines(pame(*export, "data.replies_by=b")))
    first = Turn("A", "Hi", "joy", Media(tmp_path / "a.png"))
    assert dialogue.turns == (first, Turn("assistant", "Ho"), Turn("C", "No"))


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (json.dumps([ASK]), "'messages' must be a list"),
        ([{"role": "user", "said": "Hi"}], "no text, but 'said'.*data.columns.text"),
        ([ASK | {"features": {"pulse": [None, 2]}}], "features.pulse: it holds null"),
    ],
)
def test_a_misshapen_chat_is_refused_with_the_cause(tmp_path, messages, cause):
    write_lines(path := tmp_path / "a.jsonl", [{"messages": messages}])
    with pytest.raises(UserError, match=cause):
        list(stream_dialogues(path, ColumnsConfig()))


def test_a_user_whose_name_is_assistant_does_not_reply(tmp_path):
    write_lines(path := tmp_path / "a.jsonl", [{"messages": [ASK | {"name": "Assistant"}]}])
    [dialogue] = stream_dialogues(path, ColumnsConfig())
    assert dialogue.turns[0].speaker == "user"
