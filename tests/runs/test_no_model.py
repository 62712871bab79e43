"""What is said where a model should be, and is not."""

from pathlib import Path

import pytest

from support.runs import before_step, crash


def test_every_command_says_the_same_of_a_run_that_has_saved_nothing(
    pame, finetune, corpus, monkeypatch, caplog
):
    before_step(monkeypatch, 0, crash)
    finetune(fails=True)
    caplog.clear()
    file = corpus / "test.jsonl"
    commands = [
        ["evaluate", "run"],
        ["evaluate", "run", "--steering"],
        ["generate", "run", file],
        ["generate", "run/model", file],
        ["label", "run", file],
        ["chat", "run"],
        ["finetune", corpus, "init_from=run"],
        ["report", "run"],
        ["score", "run"],
        ["score", "replies.txt", "--scorer", "run"],
    ]
    Path("replies.txt").write_text("Hello.\n")
    [message] = {pame(*command, fails=True) for command in commands}
    assert "run has no model yet" in message
    assert "best weights" not in caplog.text


@pytest.mark.parametrize("command", [["evaluate", "{}"], ["finetune", "sample", "init_from={}"]])
def test_what_was_given_instead_is_named(pame, base, command):
    Path("last.ckpt").touch()
    for given, cause in (
        ("last.ckpt", "is a file"),
        (base, "only as model.base"),
        ("typo", "There is no typo."),
    ):
        assert cause in pame(*(word.format(given) for word in command), fails=True)
