"""The guard, `generate --rewrite` and the building of a bank, with raters that go by rule."""

import json
from pathlib import Path

import pytest

from pame.rewriting.bank import Bank
from pame.rewriting.facts import keeps_pivots, negations, numbers
from support.files import parse_lines
from support.llm_server import completion, error
from support.made_up_raters import act_by_rule
from support.served import said, save_model

SOURCE = "Do not give Anna more than 5 mg at night."


@pytest.fixture
def guarded(pame, server, by_rule):
    def run(*candidates, models=by_rule, **options):
        server.respond_in_turn(*candidates)
        asking = ["--model=m", "--base-url", server.url, "--concurrency=1", f"--candidates={len(candidates)}"]
        asking.append("--method=target")
        return json.loads(pame("rewrite", SOURCE, "--guard", "--json", *asking, *models, **options))

    return run


@pytest.mark.parametrize(
    ("candidate", "fault"),
    [
        ("Do not give poor Anna more than 50 mg at night.", "changed a number"),
        ("Do not give poor Anna more than 5 ml at night.", "changed a number"),
        ("Do not give poor Hanna more than 5 mg at night.", "changed a name"),
        ("Do not give poor Anna and Bob more than 5 mg at night.", "changed a name"),
        ("Do not give poor Anna more than 5 mg of K at night.", "changed a name"),
        ("Do not give poor Anna less than 5 mg at night.", "changed a pivotal word"),
        ("Do not give poor Anna more than 5 mg at noon.", "changed a pivotal word"),
        ("Do give poor Anna more than 5 mg at night.", "changed a negation"),
        ("Do not give poor Anna more than 5 mg at night?", "changed the dialog act"),
        ("Not more than 5 mg, poor night Anna.", "strayed from the meaning"),
        (f"So, {SOURCE.replace('Do', 'do')}", "gained no empathy"),
        ("Do not give poor Anna more than 5 mg at night, allegedly.", "lost what the sentence says"),
        (f"{SOURCE} Sadly, that is rubbish.", "added a fact or promise"),
        (SOURCE, "left the sentence as it was"),
        (completion("Do not give poor Anna more than 5 mg at", "length"), "got cut off"),
    ],
)
def test_each_fault_alone_keeps_the_source(guarded, candidate, fault):
    row = guarded(candidate)
    assert (row["rewrite"], row["status"]) == (SOURCE, "kept")
    assert row["reason"] == f"No rewrite passed: of 1, 1 {fault}."


def test_the_most_empathetic_that_passes_is_chosen(guarded, server):
    best = "Don't give poor dear Anna more than five mg at night, do you hear."
    row = guarded(
        "Do not give poor Anna more than 5 mg at night.", f"Sadly, dear poor {SOURCE.replace('5', '9')}", best
    )
    assert (row["rewrite"], row["status"]) == (best, "rewritten")
    assert [(body["temperature"], body.get("seed")) for body in server.bodies] == [
        (0, None),
        (0.8, 1),
        (0.8, 2),
    ]


def test_untrained_raters_are_done_without_but_a_named_one_is_not(pame, guarded, by_rule, caplog):
    asked = "Do not give Anna more than 5 mg at night?"
    candidates = ("Do not give Anna more than 50 mg at night.", asked, f"Sadly, {SOURCE}")
    assert guarded(*candidates, models=by_rule[2:])["rewrite"] == asked
    assert "does not check empathy" in caplog.text
    assert "pame acts train" in caplog.text
    assert "pame empathy train" in pame(
        "rewrite", SOURCE, "--guard", *by_rule, "--scorer=./absent", fails=True
    )


@pytest.mark.parametrize(
    "draft",
    ["Sadly, do not give Anna no more than 5 mg at night.", "Anna, do not give more than 5 mg at night."],
)
def test_without_entailment_only_the_same_words_in_their_order_pass(guarded, by_rule, draft):
    assert "changed the wording" in guarded(draft, models=[*by_rule, "--entailment-model=none"])["reason"]


def test_without_a_scorer_no_more_is_asked_once_the_first_passes(pame, server, by_rule):
    Path("in.txt").write_text("Take 5 mg.\nTake 7 mg.\n")
    server.respond = lambda prompt: "Sadly, take 7 mg." if len(server.bodies) == 4 else "Sadly, take 5 mg."
    asking = ["--model=m", "--base-url", server.url, "--concurrency=1", *by_rule[1:]]
    rows = parse_lines(pame("rewrite", "--input=in.txt", "--guard", *asking))
    assert [row["rewrite"] for row in rows] == ["Sadly, take 5 mg.", "Sadly, take 7 mg."]
    assert ["Take 7" in prompt for prompt in server.prompts] == [False, True, True, True]


def test_a_failure_is_not_passed_off_as_a_kept_source(guarded):
    assert guarded(SOURCE, error(400), fails=True, output=True)["status"] == "failed"


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("1,000 people", "1000 poor people", True),
        ("two tablets at 8 a.m.", "2 tablets at 8am", True),
        ("10% of loved ones, no one else", "ten percent", True),
        ("one pill", "a pill or so", False),
        ("2 pills 3 times", "3 pills 2 times", False),
        ("5 mg per kg every day", "5mg/kg each day", True),
        ("5 \u00b5g", "5 \u03bcg", True),
        ("5 mg/kg", "5 mg", False),
        ("5 mg/day", "5 mg/hour", False),
        ("2 teaspoons", "2 tablespoons", False),
        ("< 5 mg", "> 5 mg", False),
        ("38 °C", "38 °F", False),
        ("daily", "weekly", False),
        ("in a week", "in a month", False),
        ("the first dose", "the third dose", False),
        ("your first dose", "your second dose", False),
        ("restart it first", "restart it", True),
        ("0.5 mg", "5 mg", False),
        (".5 mg", "5 mg", False),
        ("-3 degrees", "3 degrees", False),
        ("$20", "€20", False),
        ("in 3 days", "in 3 weeks", False),
        ("twice a day", "once a day", False),
        ("once a day", "every now and then", False),
    ],
)
def test_numbers(first, second, same):
    assert (numbers(first) == numbers(second)) == same


def test_pivots():
    source = "Stop taking it before the surgery."
    assert keeps_pivots(source, "Today, please stop taking it prior to the surgery.")
    assert not keeps_pivots(source, "Stop taking it at the time of the surgery.")
    assert not keeps_pivots(source, "Stop taking it before and after the surgery.")


def test_negations():
    texts = ["I can\u2019t, I dont and never will.", "I want a note on the knot.", "Go without it."]
    assert [*map(negations, texts)] == [3, 0, 1]


def test_generate_rewrites_its_replies(pame, server, by_rule, base):
    model = save_model(Path("model"), base)
    Path("in.jsonl").write_text(json.dumps({"turns": said("we run")}))
    plain = json.loads(pame("generate", model, "in.jsonl", "decode.max_steps=8"))
    server.respond = lambda prompt: f"{prompt.partition(chr(10))[2][1:-1]} Sadly."
    command = ["generate", model, "in.jsonl", "decode.max_steps=8", "--base-url", server.url, *by_rule]
    row = json.loads(pame(*command, "--rewrite"))
    assert (row["draft"], row["rewrite_status"], row["emotion"]) == (
        plain["reply"],
        "rewritten",
        plain["emotion"],
    )
    assert row["reply"].endswith(" Sadly.")
    assert "Add --rewrite" in pame(*command, fails=True)


@pytest.fixture
def build(pame, server, by_rule):
    return lambda *more, **options: pame(
        "rewrites",
        "bank",
        "bank.json",
        "--base-url",
        server.url,
        "--concurrency=1",
        *by_rule[:2],
        *more,
        **options,
    )


def test_a_bank_holds_only_what_passed(build, server, caplog):
    def respond(prompt):
        number = len(server.bodies)
        if "Input: " in prompt:  # every other plain version is too warm
            return f"{['Case', 'Dear case'][number % 2]} {number}{prompt.split()[-2][-1]}"
        forms = ["Poor dear {}.", "Sorry, poor dear {}.", "Sadly, poor dear {}.", "Sadly, dear poor {}?"]
        return forms[number % 4].format(number)

    server.respond = respond
    build("--acts=qy,fc")
    bank = Bank.load(Path("bank.json"))
    assert sorted(act_by_rule(own.empathetic) for own in bank.general) == ["fa", "qy", "sd"]
    assert list(bank.acts) == ["qy"]
    assert "too few pairs passed for fc" in caplog.text
    assert all(own.plain.endswith("?") and own.empathetic.endswith("?") for own in bank.acts["qy"])
    for own in (*bank.general, *bank.acts["qy"]):
        assert own.plain.startswith("Case")
        assert own.empathetic.startswith(("Sorry", "Sadly"))
    assert "Model-written" in bank.origin
    assert "exists" in build(fails=True)


def test_building_gives_up_after_its_rounds(build, server):
    server.respond = lambda prompt: "Poor thing."
    assert "highest score was 0.40" in build("--acts=sd", "--rounds=2", fails=True)
    assert len(server.bodies) == 2 * 2 * 6
    assert not Path("bank.json").exists()
