import base64
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from scipy import stats

from pame.evaluation.report.table import Cell, Table, to_latex, to_markdown
from support.files import read_lines, write_lines
from support.pages import Page, numbers
from support.reports import OUT, evaluated, reported

AWKWARD = r"_a_b & 5% $x$ #1 {y} ~^ \z *s* `c` [l](u) <i>|&amp;"


@pytest.fixture
def report(pame):
    return partial(reported, pame)


def test_a_trained_run_its_control_and_the_baseline_give_the_figures_that_they_printed(
    pame, finetune, corpus, base, report
):
    finetune("trainer.max_epochs=1")
    figures = json.loads(pame("evaluate", "run", "decode.max_steps=6"))
    shuffled = json.loads(pame("evaluate", "run", "decode.max_steps=6", "--shuffle", "personality"))
    untuned = json.loads(pame("baseline", corpus, f"model.base={base}", "--out", "gpt2"))
    scored = json.loads(pame("score", "run"))
    page = report("gpt2", "run", "--reference", "run")
    table, changes, controls = page.tables[:3]
    columns = {"PPL": "ppl", "PPL by reply": "ppl_reply", "Weighted F1": "emotion_weighted_f1"}
    for column, key in columns.items():
        for name, printed in (("run", figures), ("gpt2", untuned)):
            value, low, high = numbers(table[name][column])
            assert low <= value == pytest.approx(printed[key], abs=0.01, rel=1e-5)
            assert value <= high
        assert numbers(changes["gpt2"][column])[0] == pytest.approx(untuned[key] - figures[key], abs=0.01)
    assert numbers(table["run"]["Dist-2"])[0] == pytest.approx(figures["dist2"], abs=0.01)
    assert scored["dist2"] == pytest.approx(figures["dist2"])
    assert numbers(table["run"]["BLEU-4"])[0] == pytest.approx(scored["bleu"], abs=0.01)
    moved = numbers(controls["run, personality"]["PPL"])[0]
    assert moved == pytest.approx(shuffled["ppl"] - figures["ppl"], abs=0.01)
    assert table["gpt2"]["BLEU-4"] == ""
    assert "Loss curves" in page.text
    shutil.rmtree("run/test/shuffled-personality")
    [command] = re.findall("To tell, run this: pame (.*)", report("run").text)
    pame(*shlex.split(command))  # it has to repeat decode.max_steps
    assert "run, personality" in report("run").tables[1]
    assert "the intervals are too narrow" in page.text


def test_results_by_type_and_confusions(report):
    evaluated("run/test")
    _, _, confusion, by_type = report("run").tables
    assert [[*row.values()] for row in confusion.values()] == [["fear", "40", "0"], ["joy", "40", "0"]]
    found = {
        name: [numbers(row[c])[0] for c in ("PPL", "Accuracy", "Length")] for name, row in by_type.items()
    }
    assert found == {"INTJ": [7.39, 100, 2], "ESFP": [20.09, 0, 4]}


def test_seeds_are_one_row_with_their_spread(report):
    full = [evaluated(f"table/full/seed-{n}/test", cost=n / 10, seed=n) for n in (1, 2, 3)]
    other = [evaluated(f"table/other/seed-{n}/test", cost=n / 5, seed=n) for n in (1, 2)]
    Path("table/other/seed-3").mkdir()
    write_lines("table/full/seed-1/run.json", [{"seconds": 90}])
    page = report("table/full", "table/other")
    mean, spread, *_ = numbers(page.tables[0]["full 3 seeds"]["PPL"])
    assert (mean, spread) == pytest.approx((statistics.mean(full), statistics.stdev(full)), abs=0.006)
    assert page.tables[0]["full 3 seeds"]["Training minutes"] == "1.5"
    welch = stats.ttest_ind(other, full, equal_var=False).pvalue
    assert page.tables[1]["other"]["PPL"].endswith(f"p<0.001 seeds p={welch:.3f}")
    assert "**" not in (OUT / "tables.md").read_text(encoding="utf-8")  # the seeds overlap
    assert "seed-3 is left out" in page.text


def test_a_control_says_whether_shuffling_costs_anything(report):
    evaluated("run/test", seed=1)
    evaluated("run/test/shuffled-emotion", cost=0.05, seed=2)
    evaluated("run/test/shuffled-personality", seed=2)
    evaluated("run/test/shuffled-pictures", cost=-0.05, seed=2)
    page = report("run")
    assert "Shuffling emotion has a measurable cost" in page.text
    assert "Shuffling personality costs nothing measurable" in page.text
    assert "Shuffling pictures costs nothing measurable" in page.text
    assert numbers(page.tables[1]["run, emotion"]["PPL"])[1] > 0


def test_a_zero_has_no_sign_and_no_interval_leaves_its_scale(report):
    evaluated("run/test")
    evaluated("same/test", cost=-1e-9)
    assert report("run", "same").tables[1]["same"]["PPL"].startswith("0.0000 [0.0000, 0.0000]")
    Path("varied.txt").write_text("a b\nc d\ne f\ng h\ni a\n")
    Path("dull.txt").write_text("a a a a a a a a a a a a\na\na\na\nb c d e f\n")
    figures = report("varied.txt", "dull.txt").tables[0]
    assert numbers(figures["varied.txt"]["Dist-1"])[::2] == [90, 100]
    assert numbers(figures["dull.txt"]["Dist-1"])[:2] == [30, 0]


def test_too_few_dialogues_give_no_verdict(report):
    evaluated("run/test", dialogues=3)
    evaluated("run/test/shuffled-emotion", cost=1, dialogues=3)
    page = report("run")
    assert page.tables[0]["run"]["PPL"] == "12.18"
    assert "Shuffling emotion cannot be tested" in page.text


def test_runs_on_other_items_are_flagged_and_tested_only_on_the_replies_they_share(report):
    evaluated("a/test")
    evaluated("fewer/test", dialogues=39)
    evaluated("tokens/test", tokenizer=1)
    page = report("a", "fewer", "tokens")
    marked = {name: [key for key in row if "†" in row[key]] for name, row in page.tables[0].items()}
    assert (marked["a"], marked["tokens"]) == ([], ["PPL", "PPL by reply"])
    assert {"PPL by word", "Accuracy"} <= {*marked["fewer"]}
    assert "Compare ppl_word instead" in page.text
    assert {page.tables[1]["fewer"][column] for column in ("PPL by word", "Accuracy")} == {"other items"}
    assert page.tables[1]["fewer"]["Dist-2"] == "0.00 [0.00, 0.00] p=1.000"
    assert page.tables[1]["tokens"]["PPL"] == "other items"
    assert "p<0.001" in page.tables[1]["tokens"]["PPL by word"]
    assert "78 ids in common, of 78 and 80" in page.text


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_a_figure_that_does_not_compare_leaves_the_others_in_the_race(pame, names):
    evaluated("a/test", said="red red red")
    evaluated("b/test", tokenizer=1)
    lines = pame("report", *names, "--compact", "--columns", "ppl,ppl_word,dist2").splitlines()
    a, b = (next(line for line in lines if line.startswith(f"| {name} |")).split("|")[2:5] for name in "ab")
    assert [["**" in cell for cell in row] for row in (a, b)] == [[False, True, False], [False, False, True]]


def test_the_reference_may_be_given_by_the_name_that_is_shown(report):
    evaluated("runs/a/test")
    evaluated("runs/b/test")
    assert "Change from b" in report("runs/a", "runs/b", "--reference", "b").text
    evaluated("b/test")
    assert len(report("runs/b", "--reference", "b").tables[0]) == 2  # a path goes first


def test_a_run_without_a_ledger_shows_what_it_has(report):
    evaluated("new/test")
    ppl = evaluated("old/test", cost=0.1)
    Path("old/test/ledger.json").unlink()
    Path("old/metrics.csv").write_text("step;loss\n1;2,5\n")
    page = report("new", "old")
    assert page.tables[0]["old"]["PPL"] == f"{ppl:.2f}"
    assert page.tables[1]["old"]["PPL"] == "+1.28 untested"
    assert "p=1.000" in page.tables[1]["old"]["BLEU-4"]
    assert "pame evaluate old --split test" in page.text
    assert "A loss curve is missing" in page.text


def test_another_systems_file_is_paired_by_id_in_any_order(report):
    evaluated("run/test")
    rows = read_lines("run/test/replies.jsonl")
    write_lines("oracle.jsonl", [{"id": row["id"], "reply": row["reference"]} for row in reversed(rows)])
    Path("bare.txt").write_text("".join(row["reply"] + "\n" for row in rows))
    page = report("run", "oracle.jsonl", "bare.txt")
    assert numbers(page.tables[0]["oracle.jsonl"]["BLEU-4"]) == [100, 100, 100]
    assert page.tables[1]["oracle.jsonl"]["Length"] == "+1.00 [+1.00, +1.00] p<0.001"
    assert page.tables[1]["bare.txt"]["Length"] == "other items"
    assert "each reply is resampled alone" in page.text


def test_the_page_shows_markup_as_text_and_fetches_nothing(report):
    said, name = '</dd><script>alert(1)</script><img src="x.png"> {{ 7 * 7 }}', "_<u>$\\x$"
    evaluated(f"{name}/test", said=said)
    page = report(name)
    assert page.text.count(said) == 80
    assert name in page.tables[0]
    assert not {tag for tag, _ in page.tags} & {"script", "u", "link"}
    addresses = [
        attributes[key] for _, attributes in page.tags for key in ("src", "href") if key in attributes
    ]
    [address] = [address for address in addresses if not address.startswith("#")]
    chart = ElementTree.fromstring(base64.b64decode(address.removeprefix("data:image/svg+xml;base64,")))
    assert {name, "INTJ", "50.0"} <= set(chart.itertext())


def test_another_process_writes_the_same_files_without_torch(pame):
    evaluated("a/run/test", seed=1)
    evaluated("b/run/test", seed=2)
    printed = pame("report", "a/run", "--reference", "b/run")
    code = (
        "import sys; from pame.cli.main import app;"
        "app(['report', 'a/run', '--reference', 'b/run', '--out', 'again'], standalone_mode=False);"
        "app(['score', 'a/run'], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", code],
        check=True,
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    for name in ("report.html", "tables.md", "tables.tex"):
        assert (OUT / name).read_bytes() == Path("again", name).read_bytes()
    assert "## Change from b/run" in printed
    assert (OUT / "tables.md").read_text(encoding="utf-8").endswith(printed)


def awkward_tables():
    rows = [
        [Cell(AWKWARD), Cell("-1.50", ("[-2.00, +1.00]", "p<0.001"), strong=True)],
        [Cell("[x] †"), Cell()],
    ]
    return [Table(AWKWARD, AWKWARD, ["Run", "PPL"], [[Cell("(a"), Cell("±1")], *rows], [AWKWARD])]


def test_markdown_renders_as_the_text_that_went_in():
    parser = MarkdownIt().enable(["table", "strikethrough"])
    page = Page(parser.render(to_markdown(awkward_tables(), [AWKWARD])))
    assert page.tables[0][AWKWARD]["PPL"] == "-1.50 [-2.00, +1.00] p<0.001"
    assert page.text.count(AWKWARD) == 5


def test_latex_is_escaped():
    latex = to_latex(awkward_tables(), [])
    assert r"\_a\_b \& 5\% \$x\$ \#1 \{y\} \textasciitilde{}\textasciicircum{} \textbackslash{}z" in latex
    assert "\\\\\n{[}x{]} \\dag{} &" in latex
    assert r"\textbf{$-$1.50}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    body = to_latex(awkward_tables(), ["a\n\\note"])
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}\n", encoding="utf-8")
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "There is no absent"),
        (["run", "./run/"], "given twice"),
        (["run", "--split", "tests"], "Did you mean 'test'"),
        (["run", "--split", "valid"], "Add --split test, or run: pame evaluate run --split valid"),
        (["run/test"], "Name the run's folder"),
        (["table"], "name its rows: table/*"),
        (["table/mixed"], "cannot be averaged"),
        (["stale"], "not from one evaluation"),
        (["damaged"], "damaged/test/metrics.json is damaged"),
        (["run", "--columns", "ppl,blue1"], "Did you mean 'bleu1'"),
        (["run", "--columns", "suits_news"], "--columns has 'suits_news'. Choose from: bertscore,"),
        (["a=run", "a=stale"], "Two rows are named a"),
        (["run", "--columns", "bertscore", "--bertscore-model", "own"], "with --bertscore-layer"),
        (["run", "--out", "page.html"], "Name a folder"),
        (["run", "--out", "paper"], "tables.tex was not written by `pame report`"),
    ],
)
def test_a_mistake_is_named(pame, arguments, message):
    for run in ("run", "stale", "damaged", "table/mixed/seed-0"):
        evaluated(f"{run}/test", dialogues=5)
    evaluated("table/mixed/seed-1/test", cost=1, dialogues=6)
    shutil.copy("table/mixed/seed-1/test/ledger.json", "stale/test")
    Path("damaged/test/metrics.json").write_text("{")
    Path("paper").mkdir()
    Path("paper/tables.tex").write_text("mine")
    assert message in pame("report", *arguments, fails=True)


def test_without_the_extra_it_says_what_to_install(pame, monkeypatch):
    monkeypatch.delitem(sys.modules, "pame.evaluation.report.page", raising=False)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert "pip install '.[report]'" in pame("report", "run", fails=True)
