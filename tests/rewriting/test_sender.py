"""The default method and its guard, against a stand-in endpoint; and telling courtesy from claims."""

import json
from pathlib import Path

import pytest

from pame import Rewriter, UserError
from pame.rewriting.bank import SHIPPED
from pame.rewriting.courtesy import claims, substance
from pame.rewriting.guard import Guard
from pame.rewriting.methods import METHODS
from pame.rewriting.prompting import Prompts

LATE = "Your parcel is late."


@pytest.fixture
def rewrite(pame, server, by_rule):
    return lambda *arguments, **options: pame(
        "rewrite", "--base-url", server.url, "--no-cache", *by_rule[2:], *arguments, **options
    )


def test_the_guard_is_on_unless_a_method_is_named(rewrite, server, caplog):
    server.respond = lambda _: "Sadly, your parcel is 3 days late."
    row = json.loads(rewrite(LATE, "--json"))
    assert (row["rewrite"], row["status"], row["method"]) == (LATE, "kept", "sender")
    assert row["rejected"] == [{"draft": server.respond(""), "faults": ["changed a number"]}]
    assert f"Rejected, as it changed a number: {server.respond('')}" in caplog.text
    for unguarded in ("--no-guard", "--method=sender", "--method=target"):
        assert rewrite(LATE, unguarded) == f"{server.respond('')}\n"
    assert rewrite(LATE, "--method=target", "--guard") == f"{LATE}\n"


@pytest.mark.parametrize("entailment", [[], ["--entailment-model=none"]], ids=["entailment", "words"])
@pytest.mark.parametrize(
    ("source", "draft", "fault"),
    [
        (LATE, "I know this isn't easy to hear, but your parcel is late.", None),
        (LATE, f"{LATE} You are not alone in this.", None),
        ("Restart your router.", "Please restart your router first.", None),
        (LATE, f"{LATE} We will refund you in full.", "added a fact or promise"),
        (LATE, "Your parcel is late, but we'll refund you.", "added a fact or promise"),
        (LATE, "I'm glad to say that your parcel is late.", "was glad of what may be bad news"),
        (LATE, "I'm sorry to hear that your parcel is late.", "answered the sentence"),
        (LATE, "Sadly, your parcel is probably late.", "made it less certain"),
        ("Is your parcel late?", "Sadly, your parcel is late.", "dropped the question"),
        ("Pay $90 plus the $5 fee.", "Please pay $90 including the $5 fee.", "changed a pivotal word"),
    ],
)
def test_courtesy_passes_and_nothing_else_is_added(rewrite, server, entailment, source, draft, fault):
    server.respond = lambda _: draft
    row = json.loads(rewrite(source, "--json", "--candidates=1", *entailment))
    assert row["rewrite"] == (source if fault else draft), row["reason"]
    if fault:
        assert fault in row["rejected"][0]["faults"] or (
            entailment and "changed the wording" in row["reason"]
        )


def test_good_news_may_be_told_gladly_and_not_with_regret(rewrite, server):
    server.respond_in_turn("I'm sorry, but you passed.", *[glad := "I'm glad to say that you passed."] * 3)
    assert rewrite("You passed.", "--concurrency=1") == f"{glad}\n"


def test_after_a_rejection_the_model_is_asked_to_keep_the_words(rewrite, server):
    server.respond = lambda prompt: f"I'm sorry. {LATE}" if "word for word" in prompt else "It is lost."
    assert rewrite(LATE) == f"I'm sorry. {LATE}\n"
    server.respond = lambda _: "It is lost."
    assert rewrite(LATE) == f"{LATE}\n"
    asked = [
        ("word for word" in body["messages"][-1]["content"], body["temperature"]) for body in server.bodies
    ]
    assert asked == [(False, 0), (True, 0), (False, 0), (True, 0), (False, 0), (False, 0.8)]


@pytest.mark.parametrize(
    ("source", "words"), [(LATE, "wanted to hear"), ("Is your parcel late?", "have to ask")]
)
def test_the_apology_that_it_is_asked_for_suits_the_message_and_passes(rewrite, server, source, words):
    server.respond = lambda prompt: (
        f"{prompt.split(chr(34))[3]} {source}" if "word for word" in prompt else "No."
    )
    assert words in rewrite(source)


def test_only_the_sender_has_to_keep_the_longer_words(rewrite, server, monkeypatch):
    monkeypatch.setattr(Guard, "judge", lambda _, sources, drafts: [((), 0.0)] * len(drafts))
    source, draft = "Your points expired.", "I'm sorry, but your points will expire."
    server.respond = lambda _: draft
    assert json.loads(rewrite(source, "--json"))["rejected"] == [
        {"draft": draft, "faults": ["dropped a word"]}
    ]
    assert rewrite(source, "--method=target", "--guard") == f"{draft}\n"


def test_a_closing_promise_is_cut_from_a_draft_that_is_otherwise_sound(rewrite, server):
    server.respond = lambda _: f"I'm sorry. {LATE} We will refund you in full."
    assert rewrite(LATE) == f"I'm sorry. {LATE}\n"
    assert len(server.bodies) == 1


def test_an_answer_that_says_no_is_a_refusal_unless_it_carries_the_meaning(rewrite, server):
    denied, unable = "Your refund request is denied.", "I'm so sorry, but I'm unable to provide a refund."
    server.respond_in_turn(
        unable, "I can't give medical advice.", "I can't imagine how hard that is.", unable
    )
    assert rewrite(denied, "--no-guard") == f"{unable}\n"
    assert "declined" in rewrite("Do not take more than 5 mg.", "--no-guard", fails=True)
    assert "imagine" in rewrite("Tough luck.", "--no-guard")
    assert "declined" in rewrite(denied, "--no-guard", "--entailment-model=none", fails=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I'm so sorry to tell you that it costs $1,100. Thank you!", ["It costs $1,100."]),
        ("Dr. Lee comes at 3 p.m. today, and I hope you understand.", ["Dr. Lee comes at 3 p.m. today."]),
        ("I know a late parcel is frustrating.", []),
        ("I know that the cancer is spreading.", ["The cancer is spreading."]),
        ("I know losing your job is hard.", ["I know losing your job is hard."]),
        ("This is a hard decision.", ["This is a hard decision."]),
        ("The parcel is bad.", ["The parcel is bad."]),
        ("Sadly it is late, but I will call.", ["Sadly it is late", "I will call."]),
        ("Please be there on time. You must tell her.", ["be there on time.", "You must tell her."]),
        (
            "There is no cause for concern. Don't be afraid.",
            ["There is no cause for concern.", "Don't be afraid."],
        ),
        (
            "I'm sorry, there is no hope. We can take care of it.",
            ["There is no hope.", "We can take care of it."],
        ),
        ("I'm afraid it is bad. It is not hard.", ["It is bad.", "It is not hard."]),
        ("Good morning, and thank you for reaching out. I apologize for the delay.", []),
        ("No need to worry. It is not bad.", ["No need to worry.", "It is not bad."]),
    ],
)
def test_what_a_rewrite_claims(text, expected):
    assert claims(substance(text, LATE)) == expected


def test_a_copied_example_is_no_rewrite(rewrite, server):
    server.respond = lambda _: Prompts().turn_examples(METHODS["sender"])[0].empathetic
    assert "copied an example" in rewrite(LATE, "--no-guard", fails=True)


def test_a_bank_or_a_prompt_for_target_still_chooses_that_method(server, tmp_path):
    for name in ("target", "pairwise"):
        (tmp_path / f"{name}.txt").write_text("$examples $source")
    for own in ({"prompts": tmp_path}, {"bank": SHIPPED}):
        assert Rewriter("m", base_url=server.url, **own).rewrite("Hi.", guard=False).method == "target"


def test_the_examples_are_earlier_turns_and_can_be_replaced(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own").mkdir()
    Path("own/sender.txt").write_text("Reword: $source")
    Path("own/sender-examples.txt").write_text("\ufeffPay $$5.\r\nSorry.\r\n\r\nNo.\r\nAlas.\r\n")
    Rewriter("m", base_url=server.url, prompts="own").rewrite("Hi.", guard=False)
    said = [message["content"] for message in server.bodies[0]["messages"]]
    assert said == ["Reword: Pay $5.", "Sorry.", "Reword: No.", "Alas.", "Reword: Hi."]
    Path("own/sender-examples.txt").write_text("No.")
    with pytest.raises(UserError, match="odd number of lines"):
        Rewriter(prompts="own")
