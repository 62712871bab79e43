"""The `add` method, against a stand-in endpoint."""

from pathlib import Path

import pytest

from pame import Rewriter, UserError
from support.llm_server import completion


@pytest.mark.parametrize(
    ("source", "answer", "rewrite"),
    [
        ("Take 5 mg.", "I hope that it helps.", "Take 5 mg. I hope that it helps."),
        ("ok, bye", '"Take care!"', "ok, bye. Take care!"),
        ("It is late!", "it is late. That is hard.", "It is late! That is hard."),
        ("It is late.", "Poor Dr. Lee. And more.", "It is late. Poor Dr. Lee."),
        ("It is late.", completion("That is hard. And I", "length"), "It is late. That is hard."),
        ("I won.", completion("Congratulations! You must be", "length"), "I won. Congratulations!"),
        ("ok, bye", "Take good care of yourself.", "ok, bye. Take good care of yourself."),
        ("It is late.", "Oh! That is hard. And more.", "It is late. Oh! That is hard."),
        ("At 3 p.m.", "Waiting until 3 p.m. is hard. So", "At 3 p.m. Waiting until 3 p.m. is hard."),
        ("At 3 p.m.", "It is long until 3 p.m. Call us.", "At 3 p.m. It is long until 3 p.m."),
        ("He is ill.", "Being in St. Mary's is hard.", "He is ill. Being in St. Mary's is hard."),
        ("The price (with tax)", "That is hard.", "The price (with tax). That is hard."),
        ('He said "no."', "That is hard.", 'He said "no." That is hard.'),
        ("Wait 3 days.", "Three days is long.", "Wait 3 days. Three days is long."),
    ],
)
def test_the_source_stays_and_one_sentence_follows(server, source, answer, rewrite):
    server.respond_in_turn(answer)
    result = Rewriter(base_url=server.url).rewrite(source)
    assert (result.rewrite, result.status, result.method) == (rewrite, "rewritten", "add")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("Take 5 mg", "only repeated"),
        ("Take 5 mg!", "only repeated"),
        ("Sorry, make it 50 mg.", "made up a number"),
        ("It hurts to think of how those poor animals suffer.", "copied an example"),
        (completion("I know that it is", "length"), "did not finish"),
    ],
)
def test_an_unsound_addition_is_left_off(server, answer, reason):
    server.respond_in_turn(answer)
    result = Rewriter(base_url=server.url).rewrite("Take 5 mg.")
    assert (result.rewrite, result.status) == ("Take 5 mg.", "kept")
    assert reason in result.reason


def test_the_examples_are_earlier_turns_and_can_be_replaced(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own").mkdir()
    Path("own/add.txt").write_text("Add to: $source")
    Path("own/add-examples.txt").write_text("\ufeffPay $$5.\r\nSorry.\r\n\r\nNo.\r\nAlas.\r\n")
    Rewriter("m", "add", base_url=server.url, prompts="own").rewrite("Hi.")
    said = [message["content"] for message in server.bodies[0]["messages"]]
    assert said == ["Add to: Pay $5.", "Sorry.", "Add to: No.", "Alas.", "Add to: Hi."]
    Path("own/add-examples.txt").write_text("No.")
    with pytest.raises(UserError, match="odd number of lines"):
        Rewriter(prompts="own")
