"""What a paper's table needs: chosen columns, rated ones, compact cells and cited rows."""

import statistics
from functools import partial
from pathlib import Path

import pytest

from pame.errors import UserError
from pame.evaluation.ledger import LabelEntry, Ledger
from pame.evaluation.report.cited import read_cited
from pame.sentence_models.bertscore import BertScore
from support.files import read_lines, write_lines
from support.pages import numbers
from support.reports import OUT, evaluated, reported


@pytest.fixture
def report(pame):
    return partial(reported, pame)


def test_a_compact_table_has_the_chosen_columns_the_spread_and_cited_rows(report):
    full = [evaluated(f"full/seed-{n}/test", cost=n / 10, seed=n, dialogues=6) for n in (1, 2)]
    worse = evaluated("lr=0.1/test", cost=1, dialogues=6)
    Path("cited.csv").write_text("System;Source;PPL;BLEU-1;Dist-2\nMoEL_1;Lin et al. 2019;3,5;-;2.90±0.1\n")
    columns = "BLEU-1, ppl,dist2,length"
    page = report("Ours=full", "lr=0.1", "--columns", columns, "--compact", "--cited", "cited.csv")
    assert page.grids[0][0] == ["Run", "BLEU-1 ↑", "PPL ↓", "Dist-2 ↑", "Length", "Replies"]
    spread = f"{statistics.mean(full):.2f} ± {statistics.stdev(full):.2f}"
    assert [row["PPL"] for row in page.tables[0].values()] == [spread, f"{worse:.2f}", "3.5"]
    assert page.grids[0][-1] == ["MoEL_1 ‡ Lin et al. 2019", "", "3.5", "2.90 ± 0.1", "", ""]
    assert [*page.tables[1]] == ["lr=0.1"]
    markdown, latex = ((OUT / name).read_text(encoding="utf-8") for name in ("tables.md", "tables.tex"))
    assert f"**{spread}**" in markdown  # the lowest that was measured
    assert all(text in markdown for text in ("‡ Cited, not measured here", "tokenizer. Lower is better."))
    assert r"MoEL\_1 \ddag{}" in latex
    assert latex.isascii()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("system,ppl\nA,3", "no column source"),
        ("system,source,ppl\nA,,3", "line 2: a cited row needs both"),
        ("system,source,ppl\n", "has no rows"),
        ("system,source,perplexity\nA,B,3", "no column is a figure"),
        ("system,source,bleu,BLEU-4\nA,B,3,4", "the same figure"),
        ("system;source;ppl\nA;B;1,234", "line 2: ppl is '1,234'"),
        ("system,source,ppl\nA,B,low", "line 2: ppl is 'low'"),
    ],
)
def test_a_mistake_in_cited_rows_is_named(tmp_path, text, message):
    (tmp_path / "cited.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_cited(tmp_path / "cited.csv")


def test_models_rate_every_row_and_the_human_replies(report, raters, by_rule):
    evaluated("run/test", dialogues=6)
    rows = read_lines("run/test/replies.jsonl")
    sad, glad = "I am so sorry, that is terrible.", "Congratulations, that is awesome!"
    for name, texts in (("apt", [sad, glad]), ("gloomy", [sad, sad]), ("cruel", [glad, sad])):
        write_lines(f"{name}.jsonl", [{"id": r["id"], "reply": texts[n % 2]} for n, r in enumerate(rows)])
    models = [
        f"--scorer={raters / 'empathy'}",
        f"--bertscore-model={raters / 'meaning'}",
        "--bertscore-layer=1",
    ]
    files = ["apt.jsonl", "gloomy.jsonl", "cruel.jsonl"]
    page = report(*files, "run", "--human", "--columns", "empathy,bertscore", *models)
    figures = page.tables[0]
    assert [numbers(figures[name]["Empathy"])[0] for name in (*files, "Human")] == [1.5, 2, 1.5, 1]
    scores = BertScore(raters / "meaning", 1).scores([row["reference"] for row in rows], [sad, glad] * 6)
    assert numbers(figures["apt.jsonl"]["BERTScore"])[0] == pytest.approx(
        100 * statistics.mean(scores), abs=0.006
    )
    assert figures["Human"]["BERTScore"] == ""
    assert "p=" in page.tables[1]["run"]["BERTScore"]


@pytest.mark.slow
def test_bertscore_is_that_of_its_package():
    """The figures are those of bert-score 0.3.13 under transformers 4.46.3."""
    references = ["Did you get the job?", "That's awful, I'm sorry.", "Well done!", "Café? 🙂"]
    replies = ["I hope you got the job!", "oh no, i am so sorry to hear that.", "", "No."]
    scores = BertScore("FacebookAI/roberta-base").scores(references, replies)
    assert scores == pytest.approx([0.890011, 0.877075, 0, 0.801745], abs=1e-5)


def test_many_classes_get_their_commonest_mistakes(report):
    pairs = [(f"c{n}", f"c{n}") for n in range(32)] + [("c1", "c2")] * 3 + [("c7", "c1")] * 9
    Ledger(labels=[LabelEntry(f"d{n}:0", f"d{n}", *pair) for n, pair in enumerate(pairs)]).save(
        Path("a/test")
    )
    write_lines("a/test/metrics.json", [{"emotion_loss": 1}])
    page = report("a")
    assert page.grids[1][1:] == [["c7 as c1", "9", "90.0"], ["c1 as c2", "3", "75.0"]]
    assert [attributes for tag, attributes in page.tags if tag == "details"] == [{}, {}]  # both are shut


def test_each_run_says_whether_personality_matters_or_how_to_tell(report):
    for name in ("tested", "untested", "without"):
        evaluated(f"{name}/test", dialogues=8)
    evaluated("tested/test/shuffled-personality", cost=0.1, dialogues=8)
    Path("without/config.yaml").write_text("model:\n  personality: false\n")
    text = report("tested", "untested", "without").text.rpartition("Does personality matter?")[2]
    for finding in (
        "tested: Shuffling personality has a measurable cost",
        "pame evaluate untested --split test --shuffle personality",
        "without: It was trained without personality",
    ):
        assert finding in text
        assert (OUT / "tables.md").read_text(encoding="utf-8").count(finding) == 1
