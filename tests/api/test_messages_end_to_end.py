"""`messages` through training, answering and labelling, and what becomes of their line breaks."""

import io
import json
import sys
from pathlib import Path

import pytest

import pame as api
from pame.frontends.chat import Chat
from pame.inference.answering import Answering
from pame.inference.question import read_question
from pame.runs.saved_model import load_bundle
from support.families import save_family
from support.files import parse_lines, read_lines, write_lines
from support.served import save_chat_model, save_model

REPLY = "yes\n\n  we run"


def chat(number, reply=REPLY):
    said = [("assistant", "no"), ("user", f"red {number}"), ("user", "cat"), ("assistant", reply)]
    return [{"role": role, "content": text} for role, text in said]


def test_the_chat_recipe_learns_the_assistants_turns_and_writes_line_breaks(pame, tmp_path):
    settings = [f"model.base={save_family(tmp_path / 'base')}", "init_from=null", "model.lora_rank=null"]
    settings += ["trainer.max_epochs=25", "optim.lr=0.01", "model.dropout=0", "model.personality=false"]
    settings += ["decode.top_p=0", "decode.max_steps=12", "trainer.check_val_every_n_epoch=25"]
    run = api.finetune([{"messages": chat(n)} for n in range(10)], *settings, configs=["chat"])
    assert json.loads((run / "model/model.json").read_text())["habits"]["names_speakers"] is False
    api.evaluate(run)
    assert [(row["reference"], row["reply"]) for row in read_lines(run / "test/replies.jsonl")] == [
        (REPLY, REPLY)
    ]
    responder = api.Responder.load(run)
    assert responder.reply(chat(1)[:3]).text == "".join(responder.stream({"messages": chat(1)[:3]})) == REPLY
    Path("new.json").write_text(json.dumps([{"messages": chat(1)[:3]}], indent=1))
    assert [row["reply"] for row in parse_lines(pame("generate", run, "new.json"))] == [REPLY]
    texts = [message["content"] for message in chat(1)]
    assert [label.text for label in responder.label(chat(1))] == texts
    write_lines(Path("whole.jsonl"), [{"messages": chat(1)}])
    assert [row["text"] for row in parse_lines(pame("label", run, "whole.jsonl"))] == texts


def test_the_papers_layout_sees_one_line(tmp_path, base, vit):
    encoder = load_bundle(save_model(tmp_path, base, vit)).encoder
    kept, flat = (read_question(chat(1, reply) * 2).dialogue for reply in (REPLY, "yes we run"))
    [ours], [expected] = (encoder.encode([dialogue], lambda _: [3, 7]) for dialogue in (kept, flat))
    assert ours.rows.tolist() == expected.rows.tolist()


@pytest.mark.parametrize(("is_terminal", "shown"), [(False, "yes we run\n"), (True, f"PAME: {REPLY}\n")])
def test_a_conversation_keeps_a_replys_lines_and_a_pipe_gets_one(
    tmp_path, base, monkeypatch, capsys, is_terminal, shown
):
    def steps(self, _):
        return ([(0, token)] for token in self.bundle.tokenizer.encode([REPLY])[0])

    terminal = Chat(api.Responder.load(save_chat_model(tmp_path, base)))
    monkeypatch.setattr(Answering, "_steps", steps)
    monkeypatch.setattr(sys, "stdin", io.StringIO("red\ncat\n"))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    terminal.run()
    assert capsys.readouterr().out == shown * 2
    assert [turn["text"] for turn in terminal.conversation.turns] == ["red", REPLY, "cat", REPLY]
