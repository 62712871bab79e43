import io
import json
import sys
from pathlib import Path

import pytest

from pame import Responder
from pame.frontends.chat import Chat
from support.served import noise, save_model


@pytest.fixture(scope="module")
def model(tmp_path_factory, base, vit):
    return save_model(tmp_path_factory.mktemp("model"), base, vit)


@pytest.fixture
def chat(model, monkeypatch, capsys, tmp_path):
    """Returns the lines of standard output, and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*lines):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        Chat(Responder.load(model)).run()
        output, errors = capsys.readouterr()
        return output.split("\n")[:-1], errors

    return run


def test_the_command_gives_the_replies_of_generate(pame, model, monkeypatch):
    told = []
    monkeypatch.setattr("pame.frontends.chat._tell", told.append)
    noise(0).save("my face.png")
    lines = [
        "\ufeffred cat",
        "",
        "/attach 'my face.png'",
        "/TYPE intj",
        "we run",
        "//no",
        "/save out/chat.jsonl",
    ]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join([*lines, "/quit", "unread"])))
    output = pame("chat", model, "seed=4").split("\n")[:-1]
    turns = json.loads(Path("out/chat.jsonl").read_text())["turns"]
    assert [turn["text"] for turn in turns[::2]] == ["red cat", "we run", "/no"]
    Path("in.jsonl").write_text("".join(json.dumps({"turns": turns[:stop]}) + "\n" for stop in (1, 3, 5)))
    rows = [json.loads(row) for row in pame("generate", model, "in.jsonl", "seed=4").split("\n")[:-1]]
    assert output == [row["reply"] for row in rows]
    perceived = [line for line in told if line.startswith("[")]
    for line, row in zip(perceived, rows, strict=True):
        assert line.startswith(f"[{row['emotion']} ")
        assert row["personality"] in line
    assert ["with picture" in line for line in perceived] == [False, True, False]
    assert ["INTJ (set)" in line for line in perceived] == [False, True, True]


def test_reset_forgets_the_turns_and_the_settings(chat):
    output, errors = chat("red cat", "/type ESTJ", "/emotion Fear", "we run", "/reset", "red cat")
    assert errors.count("(set)") == 2
    assert "[fear (set), ESTJ (set)]" in errors
    assert output[2] == output[0]


def test_a_refused_message_keeps_its_line(chat):
    output, _ = chat("red " * 200, "red cat")
    assert output == ["", *chat("red cat")[0]]


def test_a_type_can_be_taken_back(chat):
    chat("/type ESTJ", "red cat", "/type", "we run", "/save chat.jsonl")
    assert "personality" not in Path("chat.jsonl").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("/atach x", "Did you mean '/attach'"),
        ("/attach lost.png", "lost.png: missing"),
        ("/attach broken.png", "broken.png: cannot be decoded"),
        ("/attach ~nobody-here/a.png", "missing"),
        ("/type ABCD", "Choose from: ESTJ"),
        ("/emotion glee", "Choose from: anger"),
        ("/save", "Name the file"),
        ("/save chat.jsonl", "nothing to save"),
        ("red " * 200, "this model takes 170"),
    ],
)
def test_a_mistake_is_named_and_the_chat_goes_on(chat, line, message):
    Path("broken.png").write_text("not a picture")
    output, errors = chat(line, "red cat")
    assert message in errors
    assert output[-1:] == chat("red cat")[0]
