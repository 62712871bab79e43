import io
import json
import re
import sys
from pathlib import Path

import pytest

from pame import Responder
from pame.frontends.chat import CUT_OFF, Chat
from support.files import parse_lines, read_lines, write_lines
from support.made_up_streams import tone, write_sound
from support.served import noise, save_chat_model, save_model


@pytest.fixture(scope="module")
def model(tmp_path_factory, base, vit):
    return save_model(tmp_path_factory.mktemp("model"), base, vit)


@pytest.fixture(scope="module")
def steerable(tmp_path_factory, base):
    return save_chat_model(tmp_path_factory.mktemp("steerable"), base)


@pytest.fixture
def chat(model, monkeypatch, capsys, tmp_path):
    """Returns the lines of standard output, and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*lines, model=model, settings=()):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        Chat(Responder.load(model, *settings)).run()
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


def test_a_recording_is_told_from_a_picture_by_its_content(chat, base, vit, whisper):
    noise(0).save("face.png")
    write_sound(Path("voice.webm"), tone(300, rate=48_000), 48_000, "libopus")
    write_sound(Path("clip.mp4"), tone(300), codec="aac", picture=noise(0, (32, 32)))
    write_sound(Path("zeros.wav"), tone(0))
    lines = [
        "/attach voice.webm",
        "/attach face.png",
        "red",
        "/attach clip.mp4",
        "no",
        "/attach zeros.wav",
        "we",
    ]

    def perceived(model):
        errors = chat(*lines, "/save chat.jsonl", model=model)[1]
        return [re.findall(r"with (\w+)", line) for line in status_lines(errors)], errors

    streams, errors = perceived(save_model(Path("both"), base, vit, whisper=whisper))
    assert streams == [["voice", "picture"], ["picture"], []]
    assert "zeros.wav: is silent" in errors
    assert read_lines("chat.jsonl")[0]["turns"][0]["audio"] == str(Path("voice.webm").absolute())
    streams, errors = perceived(save_model(Path("ears"), base, whisper=whisper))
    assert (streams, errors.count("without pictures")) == ([["voice"], ["voice"], []], 1)
    assert chat(*lines)[1].count("without sound") == 2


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
        ("/type openness=7", "from 0 to 1"),
        ("/intent questioning", "takes no intent. Train one with `-c chat`"),
        ("/intent", "`-c chat`"),
        ("/persona ABCD", "takes no persona. Train one with `-c chat`"),
        ("/replier " + "x" * 101, "1 to 100 characters"),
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


def status_lines(errors):
    return [line for line in errors.split("\n") if line.startswith("[")]


def test_controls_give_the_replies_of_generate_and_show_in_the_status(pame, chat, steerable):
    lines = ["/type EF", "/intent Questioning", "/persona extraversion=0.1 openness=0.9", "/replier Bo Li"]
    lines += ["red cat", "/intent", "/persona", "we run", "/replier Cy", "no", "/replier", "/save chat.jsonl"]
    output, errors = chat(*lines, model=steerable)
    turns = read_lines("chat.jsonl")[0]["turns"]
    assert [turn["speaker"] for turn in turns[1::2]] == ["Bo Li", "Bo Li", "Cy"]
    asked = [{"intent": "questioning", "persona": "IN", "replier": "Bo Li"}, {}, {"replier": "Cy"}]
    write_lines("in.jsonl", [{"turns": turns[: 2 * number + 1], **keys} for number, keys in enumerate(asked)])
    rows = parse_lines(pame("generate", steerable, "in.jsonl"))
    assert output == [" ".join(row["reply"].split()) for row in rows]
    for line, row in zip(status_lines(errors), rows, strict=True):
        assert line.endswith(
            "(EF set)] " + ", ".join(f"{key}={value}" for key, value in row["controls"].items())
        )
    assert "intent=questioning, persona=IN, replier=Bo Li" in errors
    assert "intent" not in rows[1]["controls"]


@pytest.mark.parametrize("back", [["/reset"], ["/intent auto", "/persona", "/replier"]])
def test_controls_go_back_to_automatic(chat, steerable, back):
    output, errors = chat("/intent wishing", "/persona INTJ", "/replier Bo", *back, "red", model=steerable)
    plain, told = chat("red", model=steerable)
    assert (output, status_lines(errors)) == (plain, status_lines(told))


def test_a_mistaken_control_is_refused_at_once_and_the_last_one_holds(chat, steerable):
    lines = ["/intent wishing", "/persona EF", "/intent consolling", "/persona kind", "red"]
    before, after = chat(*lines, model=steerable)[1].split("\n[")
    assert "Did you mean 'consoling'" in before
    assert "no persona 'KIND'" in before
    assert "intent=wishing, persona=EF" in after


def test_scores_are_a_type_and_neuroticism_is_warned_of_once(chat, caplog):
    errors = chat('/type {"extraversion": 0.9, "neuroticism": 0.9}', "red", "no")[1]
    assert errors.count("(E set)") == 2
    assert caplog.text.count("neuroticism") == 1


def test_a_reply_that_was_cut_off_says_so(chat, monkeypatch):
    output, errors = chat("red", settings=["decode.min_steps=3", "decode.max_steps=3"])
    assert (len(output), errors.count(CUT_OFF)) == (1, 1)
    monkeypatch.setattr("pame.inference.answering.sample", lambda *_: iter([[(0, 70)]]))
    assert CUT_OFF not in chat("red")[1]
