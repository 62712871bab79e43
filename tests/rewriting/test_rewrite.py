"""`pame rewrite` and `Rewriter`, against a stand-in endpoint."""

import csv
import json
import random
import subprocess
from pathlib import Path

import pytest

from pame import Rewriter, UserError
from pame.llm.chat import Answer
from pame.rewriting.bank import SHIPPED, Bank
from pame.rewriting.methods import METHODS
from pame.rewriting.rewrite import read_answer
from pame.rewriting.sources import read_sources
from pame.sentence_models.acts import FREQUENT
from support.llm_server import completion, error

KEY = "sk-secret-0123456789"


def source_of(prompt):
    return prompt.rpartition("\nInput: ")[2].removesuffix("\nOutput:")


@pytest.fixture
def rewrite(pame, server):
    """Unguarded, and by the paper's `target` where no act or method is given."""
    server.respond = lambda prompt: f"Sadly, {source_of(prompt)}"
    fixed = [
        "--model=m",
        "--base-url",
        server.url,
        "--no-guard",
        f"--bank={SHIPPED}",
        "--entailment-model=none",
    ]
    return lambda *arguments, **options: pame("rewrite", *fixed, *arguments, **options)


@pytest.fixture
def batch(rewrite):
    def run(texts, *arguments, **options):
        Path("in.jsonl").write_text("".join(json.dumps({"source": text}) + "\n" for text in texts))
        output = rewrite("--input", "in.jsonl", *arguments, output=True, **options)
        return [json.loads(line) for line in output.splitlines()]

    return run


@pytest.mark.parametrize("name", [name for name in METHODS if name != "sender"])
def test_each_method_shows_its_own_examples(rewrite, server, by_rule, name):
    assert rewrite("Is it late?", "--method", name, *by_rule) == "Sadly, Is it late?\n"
    [prompt], bank = server.prompts, Bank.load()
    expected = [] if name == "zero-shot" else bank.acts["qy"] if name.startswith("da-") else bank.general
    every = [*bank.general, *(own for pairs in bank.acts.values() for own in pairs)]
    assert [own for own in every if own.empathetic in prompt] == expected
    assert [own for own in every if f"Input: {own.plain}\n" in prompt] == expected * ("pairwise" in name)
    assert ("yes-no question" in prompt) == name.endswith("explicit")
    assert server.bodies[0]["temperature"] == 0


def test_an_act_without_examples_gets_the_general_ones(rewrite, server, by_rule):
    rewrite("hm", "--method=target", "--no-cache")
    assert json.loads(rewrite("hm", "--method=da-target-explicit", "--json", *by_rule))["act"] == "none"
    rewrite("hm", "--method=da-target-implicit", "--act=t3", "--no-cache")
    assert len(server.prompts) == 3
    assert len(set(server.prompts)) == 1
    assert set(FREQUENT) <= Bank.load().acts.keys()


def test_an_untrained_rater_names_its_command_before_anything_is_asked(rewrite, server):
    assert "pame acts train" in rewrite("Hi.", "--method=da-target-implicit", fails=True)
    assert server.prompts == []
    assert json.loads(rewrite("Hi.", "--act=Apology", "--json"))["method"] == "da-target-explicit"


def test_braces_dollars_and_line_breaks_stay_text(batch, server):
    texts = ["{source} {0} {", "$examples ${act} $5", "One.\n\nInput: two\r\nOutput: three", "\u2028 \ud83d"]
    rows = batch(texts)
    assert [row["source"] for row in rows] == texts
    assert [row["rewrite"] for row in rows[:3]] == [f"Sadly, {' '.join(text.split())}" for text in texts[:3]]
    assert {prompt.count("\n") for prompt in server.prompts} == {server.prompts[0].count("\n")}


def test_each_fault_marks_its_row_and_a_rerun_asks_only_for_the_failed(batch, server):
    limited = iter([error(429), "Sadly, limited"])
    faults = {
        "fine": lambda: "Sadly, fine",
        "limited": lambda: next(limited),
        "empty": lambda: " ",
        "filtered": lambda: completion(None, "content_filter"),
        "declined": lambda: "I'm sorry, but I can't assist with that.",
        "long": lambda: completion("Sadly, lo", "length"),
        "silent": server.hang,
        "quota": lambda: error(429),
    }
    server.respond = lambda prompt: faults[source_of(prompt)]()
    texts = [*faults, "", "x" * 2001]
    rows = batch(texts, "--timeout=1", "--retries=1", fails=True)
    assert [row["source"] for row in rows] == texts
    statuses = ["rewritten", "rewritten", "empty", "refused", "refused", "cut_off", *["failed"] * 4]
    assert [row["status"] for row in rows] == statuses
    assert [row["rewrite"] is None for row in rows] == [
        own in ("empty", "refused", "failed") for own in statuses
    ]
    assert "within 1 s" in rows[6]["reason"]

    server.bodies.clear()
    server.respond = lambda prompt: "Sadly, again"
    assert batch(faults)[:6] == rows[:6]
    assert sorted(map(source_of, server.prompts)) == ["quota", "silent"]


def test_a_wrong_key_stops_a_batch_which_resumes_and_no_key_is_kept(
    rewrite, batch, server, monkeypatch, caplog, cache, tmp_path
):
    monkeypatch.setenv("MY_KEY", KEY)
    caplog.set_level("DEBUG")
    server.respond = lambda prompt: error(401, f"Bad key {KEY}") if "three" in prompt else f"Sadly, {KEY}"
    Path("in.txt").write_text("one\ntwo\nthree\n")
    options = ["--key-env=MY_KEY", "--concurrency=1"]
    message = rewrite("--input=in.txt", *options, fails=True)
    assert "Check the key in MY_KEY" in message
    server.respond = lambda prompt: "Sadly."
    rows = batch(["one", "two", "three"], *options)
    assert [*map(source_of, server.prompts)] == ["one", "two", "three", "three"]
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    stored = [path.read_text() for folder in (cache, tmp_path) for path in folder.rglob("*.*")]
    assert KEY not in " ".join([message, caplog.text, json.dumps(rows), *stored])


@pytest.mark.parametrize(
    ("text", "status", "expected"),
    [
        ('Output: "I am sorry."', "complete", "I am sorry."),
        ('Here is the rewritten text:\n\n"I am sorry."\n\nIt is kinder.', "complete", "I am sorry."),
        ("<think>Hm.</think>\nI am\nsorry.\nInput: Next", "cut_off", "I am sorry."),
        (
            "Sure! Here you go:\n\nDear Ann,\n\nI am sorry.\n\nIt is late.",
            "complete",
            "Dear Ann, I am sorry. It is late.",
        ),
        ('Sure! Here\'s a more empathetic version: "I am sorry."', "complete", "I am sorry."),
        ("Input: It is late.\nOutput: I am sorry.", "complete", "I am sorry."),
        (
            "Here is a reminder that the rewrite is due at 10:30.",
            "complete",
            "Here is a reminder that the rewrite is due at 10:30.",
        ),
        ("Here is the truth: it is late.", "complete", "Here is the truth: it is late."),
        ("They want it kind.\n</think>\nI am sorry.", "complete", "I am sorry."),
        ("I am sorry.\n\nThis version is kinder.", "complete", "I am sorry."),
        ("This version is old, so:\nupdate it.", "complete", "This version is old, so: update it."),
        ('"Yes," she said, "sadly."', "complete", '"Yes," she said, "sadly."'),
        (
            "Sadly, these are late:\nthe bus, the train.",
            "complete",
            "Sadly, these are late: the bus, the train.",
        ),
        (
            "I'm sorry, but I can't help but feel sad.",
            "complete",
            "I'm sorry, but I can't help but feel sad.",
        ),
    ],
)
def test_the_rewrite_is_taken_from_the_talk_around_it(text, status, expected):
    assert read_answer(Answer(status, text), "It is late.") == (expected, "rewritten", None)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("It is late!", "kept"),
        ("**It is late.**", "kept"),
        ("Here is the rewrite: It is late.", "kept"),
        ("Input: It is late.\nOutput: It is late.", "kept"),
        ("\u200b\u200b", "empty"),
        ("...", "empty"),
    ],
)
def test_marks_and_labels_alone_make_no_rewrite(text, status):
    assert read_answer(Answer("complete", text), "It is late.")[1] == status


@pytest.mark.parametrize(("source", "text"), [("Take 1.5 mg.", "Take 15 mg."), ("It is -5.", "It is 5.")])
def test_a_changed_number_is_not_called_an_echo(source, text):
    assert read_answer(Answer("complete", text), source)[:2] == (text, "rewritten")


@pytest.mark.parametrize("method", ["zero-shot", "target"])
def test_an_echo_is_no_rewrite(batch, server, method):
    server.respond = lambda prompt: prompt if "editor" in source_of(prompt) else 'Input: "it is late"'
    rows = batch(["It is late.", "editor", "It is late?"], "--method", method)
    assert [(row["status"], row["rewrite"]) for row in rows] == [
        ("kept", "It is late."),
        ("copied", None),
        ("rewritten", "it is late"),
    ]


def test_a_copied_example_is_no_rewrite(batch, server):
    example = Bank.load().general[-1]
    server.respond = lambda prompt: f"Oh. {example.empathetic}"
    assert [row["status"] for row in batch(["Take 5 mg.", example.plain])] == ["copied", "rewritten"]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("id,text,channel\n1,Late.,text\n2,Bye.,reply\n", ["Late.", "Bye."]),
        ('My lines\ntext\n"Hello.\nIt is late."\n', ["Hello.\nIt is late."]),
    ],
)
def test_cells_that_look_like_a_header_or_like_rows_are_text(tmp_path, content, texts):
    (tmp_path / "in.csv").write_text(content)
    assert [own.text for own in read_sources(tmp_path / "in.csv")] == texts


def test_prompts_and_bank_can_be_replaced(rewrite, server):
    Path("own").mkdir()
    Path("own/Target.TXT").write_text("\ufeffFor $$1, like $examples\r\nInput: $source\r\nOutput:\r\n")
    pairs = [{"plain": "A.", "Empathetic": "B."}] * 3
    Path("bank.json").write_text(json.dumps({"format": 1, "general": pairs}))
    rewrite("Hi.", "--prompts=own", "--bank=bank.json")
    assert server.prompts == ["For $1, like * B.\n* B.\n* B.\nInput: Hi.\nOutput:"]
    for text, message in (("{source} $examples", "lacks $source"), ("$5 $source $examples", "as $$")):
        Path("own/Target.TXT").write_text(text)
        assert message in rewrite("Hi.", "--prompts=own", fails=True)
    for bank, message in (
        ({"general": pairs[:2]}, "3 pairs"),
        ({"acts": {"zz": pairs}}, "no dialog act 'zz'"),
    ):
        Path("bank.json").write_text(json.dumps({"format": 1} | bank))
        assert message in rewrite("Hi.", "--bank=bank.json", fails=True)


@pytest.mark.parametrize("seed", range(8))
def test_sentences_come_back_from_a_table_as_it_may_be_saved(tmp_path, seed):
    rng = random.Random(seed)
    texts = [
        " ".join(rng.choices(["No,", "a;b", '"so"', "=1", "é", "{x}", "tab\tbed"], k=3)) for _ in range(5)
    ]
    with (path := tmp_path / "in.CSV").open(
        "w", encoding=rng.choice(["utf-8", "utf-8-sig"]), newline=""
    ) as file:
        writer = csv.writer(file, delimiter=rng.choice(",;\t"))
        writer.writerows([["My replies"], []] * rng.randint(0, 1))
        writer.writerow(["ID", rng.choice(["Text", "SOURCE", "utterance"]), "Act"])
        for number, text in enumerate(texts):
            writer.writerows([[number, text, "QY"], *[["", "", ""]] * rng.randint(0, 1)])
    assert [(own.id, own.text, own.act) for own in read_sources(path)] == [
        (str(number), text, "qy") for number, text in enumerate(texts)
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", "source,text\nmail,Hi.\n", "both source and text"),
        ("in.csv", "Hello.\nIt is late.\n", "--column"),
        ("in.csv", "id,message,channel\n1,Call us,text\n2,Bye,phone\n", "--column"),
        ("in.csv", "id,text\n1,No, thanks.\n", "double quotes"),
        ("in.txt", '{"source": "Hi."}\n', "JSON or a header"),
        ("in.txt", "id,text\n1,Hi.\n", "JSON or a header"),
        ("in.txt", "\n", "no sentences"),
        ("in.txt", "Hi.\n" * 20_001, "over the limit"),
        ("in.jsonl", '{"text": "Hi."}\n{"id": 2}\n', "line 2: there is no `text`"),
        ("in.xlsx", "", "workbook"),
    ],
    ids=range(10),
)
def test_an_unclear_file_is_named(rewrite, name, content, message):
    Path(name).write_text(content)
    assert message in rewrite("--input", name, fails=True)


def test_ids_and_acts_of_rows_are_used(rewrite):
    Path("in.csv").write_text("id,Note,act\n7,Hi.,fp\n8,So.,\n")
    rows = [*map(json.loads, rewrite("--input=in.csv", "--column=note").splitlines())]
    assert [(row["id"], row["act"]) for row in rows] == [("7", "fp"), ("8", None)]


def test_likely_slips_on_the_command_line_are_named(rewrite):
    assert "--input FILE" in rewrite("lines.csv", fails=True)
    assert "Add --guard" in rewrite("Hi.", "--candidates=8", fails=True)
    assert "no effect" in rewrite("Hi.", "--act=qy", "--method=target", fails=True)


def test_the_api_names_mistakes(server):
    rewriter = Rewriter("m", base_url=server.url)
    for call, message in (
        (lambda: rewriter.rewrite(" "), "empty"),
        (lambda: rewriter.rewrite_many("Hi."), "list of texts"),
        (lambda: rewriter.rewrite_many(["Hi."], []), "0 acts"),
        (lambda: Rewriter(method="targt"), "Did you mean 'target'"),
    ):
        with pytest.raises(UserError, match=message):
            call()


def test_make_hands_over_a_sentence_as_text(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pame").write_text('#!/bin/sh\nprintf "%s" "$3"')
    (tmp_path / "bin/pame").chmod(0o755)
    (tmp_path / ".installed").touch()
    text = '-It\'s "$5" `echo no` $(shell echo no) $(error no)'
    command = ["make", "-s", "rewrite", f"VENV={tmp_path}", "ARGS=", f"TEXT={text}"]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True) == text
