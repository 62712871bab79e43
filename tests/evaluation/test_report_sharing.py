"""Rows are compared on the same turns, however their files name them."""

import csv
import json
import os
import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from pame.data_modules.empathetic_dialogues import EmpatheticDialogues
from pame.evaluation.report.matching import by_reference
from pame.io.replies import SystemReply, read_replies
from support.files import read_lines, write_lines
from support.pages import numbers
from support.reports import evaluated, reported

SAME = "0.00 [0.00, 0.00] p=1.000"


@pytest.fixture
def report(pame):
    return partial(reported, pame)


@pytest.fixture
def rows(pame):
    evaluated("run/test", dialogues=12)
    return read_lines("run/test/replies.jsonl")


def write_peer(path, rows):
    """As papers release them: under a summary, numbered by row, and tokenised."""
    with Path(path).open("w", newline="") as file:
        lines = [(number, row["reply"], f"{row['reference'].upper()} .") for number, row in enumerate(rows)]
        csv.writer(file).writerows([("accuracy",), (7.78,), ("id", "generated", "TRUE"), *lines])


def test_one_missing_id_costs_one_reply_and_no_test(report, rows):
    write_lines("other.jsonl", [{"id": row["id"], "reply": row["reply"]} for row in rows[1:]])
    page = report("run", "other.jsonl")
    assert [row["Replies"] for row in page.tables[0].values()] == ["23", "23"]
    assert {page.tables[1]["other.jsonl"][column] for column in ("Dist-2", "BLEU-4", "Length")} == {SAME}
    assert page.tables[0]["run"]["PPL"] == report("run").tables[0]["run"]["PPL"]
    assert "compared on the 23 turns" in page.text
    assert "no match for 1 of the turns of run: 'd0:1'" in page.text


def test_files_numbered_by_row_are_matched_by_reference_in_any_order_of_arguments(report, rows):
    write_peer("a.csv", rows[2:])
    write_peer("b.csv", random.Random(0).sample(rows[:-1], 23))
    write_lines("own.jsonl", [{"id": row["id"], "reply": row["reply"]} for row in rows])
    columns = ["--reply-column", "generated", "--reference-column", "true"]
    paths = ["a.csv", "own.jsonl", "b.csv", "run"]
    first, last = report(*paths, *columns), report(*reversed(paths), *columns)
    assert first.tables[0] == last.tables[0]
    assert {row["Replies"] for row in first.tables[0].values()} == {"21"}
    assert {row[key] for row in first.tables[1].values() for key in ("Dist-2", "ROUGE-L")} == {SAME}
    assert first.text.count("A: Hi") == 21  # the run's contexts
    assert "resampled alone" not in first.text
    alone = report("a.csv", "b.csv", *columns)
    assert (alone.tables[0]["a.csv"]["Replies"], alone.tables[1]["b.csv"]["Dist-2"]) == ("21", SAME)


def test_a_misspelt_column_is_not_passed_over(pame, rows):
    write_lines("a.jsonl", [{"reply": "a", "generated": "b"}])
    assert "no `generatd`" in pame("report", "run", "a.jsonl", "--reply-column", "generatd", fails=True)


def test_a_file_may_have_only_some_of_the_named_columns(pame, report, rows):
    write_peer("a.csv", rows)
    write_lines("b.jsonl", [{"id": row["id"], "generated": row["reply"]} for row in rows])
    columns = ["--reply-column", "generated", "--reference-column", "true"]
    assert report("run", "a.csv", "b.jsonl", *columns).tables[1]["b.jsonl"]["Dist-2"] == SAME
    for lines, fault in (
        ([{"generated": "a", "true": "b"}, {"generated": "a"}], "line 2: there is no `true`"),
        ([{"generated": "a", "reply": "b"}, {"reply": "b"}], "line 2: there is no `generated`"),
        ([{"generated": "a"}, {"generated": None}], "line 2: there is no `reply`"),
    ):
        write_lines("b.jsonl", lines)
        assert fault in pame("report", "run", "a.csv", "b.jsonl", *columns, fails=True)


def test_an_id_is_held_against_its_context_or_reference(report, rows):
    for context, is_doubted in (("Earlier.\nA: hi !\nlistener:", False), ("Goodbye.", True)):
        write_lines("a.jsonl", [{"id": row["id"], "reply": "Oh.", "context": context} for row in rows])
        assert ("misaligned: 24 of its replies" in report("run", "a.jsonl").text) == is_doubted
    raw = [row | {"reference": row["reference"].replace(" ", "_comma_ ")} for row in rows[1:]]
    write_lines("a.jsonl", [rows[0] | {"reference": "Other words."}, *raw])
    assert "It has 1 of those ids, but with another reference" in report("run", "a.jsonl").text


def test_lines_without_ids_are_not_paired_once_one_is_missing(report, rows):
    for name, part in (("all.txt", rows), ("again.txt", rows), ("short.txt", rows[1:])):
        Path(name).write_text("".join(row["reply"] + "\n" for row in part))
    changes = report("all.txt", "again.txt", "short.txt").tables[1]
    assert (changes["again.txt"]["Length"], changes["short.txt"]["Length"]) == (SAME, "other items")


def test_another_corpus_with_a_reference_in_common_takes_no_replies_away(report, rows):
    references = [rows[0]["reference"], "Thanks.", "Bye.", "Why?"]
    write_lines("foreign.jsonl", [{"reply": "Oh.", "reference": text} for text in references])
    figures = report("run", "foreign.jsonl").tables[0]
    assert {name: row["Replies"] for name, row in figures.items()} == {"run": "24", "foreign.jsonl †": "4"}


def test_a_repeated_reference_is_told_by_its_context_or_neighbour_and_never_guessed():
    def replies(text):
        return [SystemReply("", str(number), "", word) for number, word in enumerate(text.split())]

    whole = replies("a thanks b c thanks d thanks e")
    assert by_reference(replies("c thanks"), whole) == {"0": "3", "1": "4"}
    assert by_reference(replies("thanks e"), whole) == {"0": "6", "1": "7"}
    assert by_reference(replies("b thanks a"), whole) == {"0": "2", "2": "0"}
    told = [replace(reply, context=(("", f"Turn {reply.id}"),)) for reply in whole]
    assert by_reference([replace(told[4], id="x")], told) == {"x": "4"}


def test_the_human_row_is_the_references_and_normalising_reaches_every_row(pame, report):
    said = [f"I'm sorry, it's {number}." for number in range(6)]
    tokenised = [f"i am sorry , it is {number} ." for number in range(6)]
    for name, texts in (("cased.jsonl", said), ("split.jsonl", tokenised)):
        write_lines(name, [{"reply": text, "reference": text} for text in texts])
    plain = report("split.jsonl", "cased.jsonl", "--human").tables[0]
    assert [numbers(row["Length"])[0] for row in plain.values()] == [8, 4, 4]
    assert plain["Human"]["BLEU-4"] == ""
    alike = report("split.jsonl", "cased.jsonl", "--human", "--normalise").tables[0]
    expected = json.loads(pame("score", "cased.jsonl", "--normalise"))["dist2"]
    assert [numbers(row["Dist-2"])[0] for row in alike.values()] == pytest.approx([expected] * 3, abs=0.006)
    assert numbers(alike["split.jsonl"]["BLEU-4"])[0] == 100
    Path("bare.txt").write_text("Hello.\n")
    assert "--human needs" in pame("report", "bare.txt", "--human", fails=True)


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("PAME_DATA"), reason="needs PAME_DATA")
@pytest.mark.parametrize("name", ["LEMPEx", "cem", "StyEmp"])
def test_published_replies_find_their_turns_in_a_part_of_the_split(name):
    data = Path(os.environ["PAME_DATA"])
    corpus = EmpatheticDialogues(data / "empatheticdialogues")
    turns = [
        SystemReply("", f"{dialogue.id}:{index}", "", dialogue.turns[index].text)
        for dialogue in corpus.read("test")
        for index in corpus.replies(dialogue)
    ]
    peer = read_replies(data / f"peer_replies/{name}.csv", {"reply": "generated", "reference": "true"})
    whole, places = by_reference(peer, turns), {turn.id: place for place, turn in enumerate(turns)}
    assert len(whole) >= len(peer) - 2
    found = [places[whole[reply.id]] for reply in peer if reply.id in whole]
    assert found == sorted(found)  # the files keep the corpus's order, which the matching does not assume
    part = [turn for turn in turns if turn.id.rpartition(":")[0].endswith("7")]
    matches = by_reference(peer, part)
    assert matches.items() <= whole.items()
    assert len(matches) > 0.97 * len(part)
