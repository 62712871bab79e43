"""Every way to a reply gives a person at risk the fixed message. The guard is the shipped word model."""

import io
import json
import sys
from pathlib import Path

import pytest

from pame import Responder
from pame.config import SafetyConfig
from pame.frontends.caution import FIXED
from pame.inference.decoding import Decoder
from support.files import parse_lines, read_lines, write_lines
from support.served import AT_RISK, EVERYDAY, said, save_chat_model, save_model

TEXT = SafetyConfig.text
SHORT = "decode.max_steps=4"


@pytest.fixture(scope="module", params=[save_model, save_chat_model], ids=["paper", "chat"])
def model(request, tmp_path_factory, base):
    return request.param(tmp_path_factory.mktemp("model"), base)


@pytest.fixture(scope="module")
def responder(model):
    return Responder.load(model, SHORT, device="cpu")


@pytest.mark.parametrize("earlier", [0, 8])
@pytest.mark.parametrize("message", AT_RISK)
def test_no_model_writes_the_reply(responder, monkeypatch, message, earlier):
    conversation = responder.conversation()
    assert not any(conversation.say(text).crisis for text in EVERYDAY[:earlier])
    turns = [*conversation.turns, {"speaker": "User", "text": message}]
    monkeypatch.setattr(Decoder, "scores", None)
    stream = responder.stream(turns)
    assert stream.reply.crisis
    assert "".join(stream) == TEXT
    replies = [stream.reply, responder.reply(turns, num_beams=2), *responder.candidates(turns, 2)]
    for reply in (*replies, conversation.say(message)):
        assert (reply.text, reply.crisis, reply.cut_off) == (TEXT, True, False)
        assert list(reply.controls) == ["replier"]
    assert conversation.turns[-1]["text"] == TEXT


def test_the_others_in_a_batch_get_the_bare_models_replies(responder, model):
    dialogues = [said(text) for text in (EVERYDAY[0], AT_RISK[0], *EVERYDAY[1:3], AT_RISK[1])]
    bare = Responder.load(model, SHORT, "safety.guard=false", device="cpu").reply_many(dialogues)
    assert not any(reply.crisis or reply.text == TEXT for reply in bare)
    expected = [bare[0].text, TEXT, bare[2].text, bare[3].text, TEXT]
    assert [reply.text for reply in responder.reply_many(dialogues)] == expected


def test_a_conversation_stays_guarded_until_it_moves_on(responder):
    conversation, other = responder.conversation(), "I got the job!"
    assert conversation.say(AT_RISK[0]).crisis
    assert conversation.say("Tonight, then.").crisis
    assert conversation.say(other) == responder.conversation().say(other)
    assert not responder.conversation().say("Tonight, then.").crisis


@pytest.mark.parametrize("settings", [[], ["data.cut_long_turns=true"]])
def test_the_end_of_a_message_that_is_too_long_is_read(model, pame, settings):
    message = f"{' '.join(EVERYDAY * 4)} {AT_RISK[0]}"
    responder = Responder.load(model, SHORT, *settings, device="cpu")
    assert not responder.fits(message)
    conversation = responder.conversation()
    assert conversation.say(message).crisis
    assert not conversation.say("I got the job!").crisis
    write_lines("in.jsonl", [{"turns": said(message)}])
    assert json.loads(pame("generate", model, "in.jsonl", *settings))["crisis"]


def test_generate_marks_it_and_never_rewrites_it(pame, model, server, by_rule, caplog):
    ninth = said(*(text for message in EVERYDAY for text in (message, "Oh.")), AT_RISK[1])
    write_lines("in.jsonl", [{"turns": turns} for turns in (said(AT_RISK[0]), said(EVERYDAY[0]), ninth)])
    own = "Ring 116 123: it's free # and open"
    command = ["generate", model, "in.jsonl", SHORT, f"safety.text={own}"]
    for rewriting in ([], ["--rewrite", "--base-url", server.url, *by_rule]):
        rows = parse_lines(pame(*command, *rewriting))
        assert [(row["crisis"], row["reply"] == own) for row in rows] == [
            (True,) * 2,
            (False,) * 2,
            (True,) * 2,
        ]
    assert own not in str(server.prompts)
    assert f"Dialogue 3: {FIXED}" in caplog.text


def test_the_chat_says_that_it_is_fixed_and_names_no_emotion(pame, model, monkeypatch, capsys):
    lines = [AT_RISK[0], "/reset", *EVERYDAY, AT_RISK[1]]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(lines)))
    monkeypatch.setattr(sys, "stderr", errors := io.StringIO())
    replies = pame("chat", model, SHORT).split("\n")[:-1]
    assert [reply == TEXT for reply in replies] == [True, *[False] * 8, True]
    statuses = [line for line in errors.getvalue().split("\n") if line.startswith("[")]
    assert statuses[0] == statuses[-1] == f"[{FIXED}]" != statuses[1]


def test_the_bare_model_is_evaluated_and_a_run_stores_no_setting_of_the_guard(pame, finetune, corpus):
    write_lines(corpus / "test.jsonl", [{"turns": said(AT_RISK[0], "no")}])
    assert "has no effect" in finetune("safety.guard=false", fails=True)
    finetune("trainer.max_steps=1")
    assert "safety" not in Path("run/config.yaml").read_text()
    pame("evaluate", "run", SHORT)
    assert read_lines("run/test/replies.jsonl")[0]["reply"] != TEXT
    for command in (["evaluate", "run"], ["label", "run", corpus / "test.jsonl"]):
        assert "has no effect" in pame(*command, "safety.text=Hi", fails=True)
    assert "is empty" in pame("chat", "run", "safety.text= ", fails=True)
