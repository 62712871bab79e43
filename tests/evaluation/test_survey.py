"""Surveys from export to import. The raters are rules that see only the sheets, never the key."""

import csv
import json
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path
from zipfile import ZipFile

import pytest
from openpyxl import Workbook, load_workbook

from pame.evaluation.survey.checks import scramble

REFERENCE = "That must have been quite a day for you all."
FORMULAS = ["=1+1", "+1 to that", "-well, no", "@Ana hello", "#N/A", '=HYPERLINK("x")', "007", "1/2"]
ITEMS = 12


def reply(system, number):
    """Its stars are the mark that it deserves. Of the twelve, `ours` wins 9, loses 2 and ties 1."""
    stars = {"ours": 4 + number % 2, "base": 2 if number < 9 else 5, "weak": 1}[system]
    stars = {9: 3, 10: 4, 11: 5}.get(number, stars) if system == "ours" else stars
    return f"Reply {number} with {stars} stars"


def write_system(name, count=ITEMS, text=None, **fields):
    rows = (
        {
            "id": f"d{number}:2",
            "reply": text(number) if text else reply(name, number),
            # In a CSV of ratings, each line of this has as many commas as a whole row.
            "context": [
                {"speaker": "Zoë", "text": f'Day {number}, "well", one, two, three'},
                {"speaker": "Ben", "text": "Yes, go on; do."},
            ],
            "reference": REFERENCE,
        }
        | fields
        for number in range(count)
    )
    Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return f"{name}.jsonl"


def read_sheet(path):
    """The title, the header and the rows."""
    return [list(row) for row in load_workbook(path).worksheets[0].iter_rows(values_only=True)]


def mark(text):
    return int(found[1]) if (found := re.search(r"(\d) stars", text)) else 5 if text == REFERENCE else 1


def attentive(replies):
    """Coherence is turned round and fluency is even, so that aspects cannot be mixed up unnoticed."""
    marks = [[mark(text), 6 - mark(text), 3 if "stars" in text else mark(text)] for text in replies]
    if len(marks) == 1:
        return marks[0]
    return ["A" if a > b else "B" if a < b else "tie" for a, b in zip(*marks, strict=True)]


def filled(path, rater=attentive):
    title, header, *rows = read_sheet(path)
    return [title, header, *(row[:-3] + rater(row[2:-3]) for row in rows)]


def save(path, rows, delimiter=",", encoding="utf-8"):
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".xlsx":
        book = Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        width = max(map(len, rows))
        with path.open("w", newline="", encoding=encoding) as file:
            csv.writer(file, delimiter=delimiter).writerows(
                [*row, *[None] * (width - len(row))] for row in rows
            )
    return path


@pytest.fixture
def export(pame):
    def run(*systems, out="survey", raters=2, **options):
        systems = systems or (write_system("ours"), write_system("base"))
        return pame("survey", "export", *systems, "--out", out, "--raters", raters, **options)

    return run


@pytest.fixture
def sheets(export):
    """Filled ones, by name, which are also saved in `back`."""
    rows = {Path(path).stem: filled(path) for path in export().split()}
    for name in rows:
        save(f"back/{name}.csv", rows[name])
    return rows


@pytest.fixture
def results(pame):
    return lambda *arguments: json.loads(pame("survey", "import", "survey", "--json", *arguments))


def find(rows, **wanted):
    [row] = [row for row in rows if wanted.items() <= row.items()]
    return row


def test_the_figures_are_those_worked_by_hand(sheets, results, pame):
    found = results("back")
    test = {"items_won": 9, "items_lost": 2, "items_tied": 1, "p": pytest.approx(2 * (1 + 11 + 55) / 2**11)}
    ours, base = (find(found["ratings"], system=name, aspect="empathy") for name in ("ours", "base"))
    assert (ours["mean"], base["mean"]) == pytest.approx((52 / 12, 33 / 12))
    assert (ours["sign_test"], base["sign_test"]) == (None, test)
    assert base["agreement"] == {"kappa": 1, "items": 12}
    choice = find(found["choices"], system="ours", against="base", aspect="empathy")
    assert [choice[share] for share in ("win", "lose", "tie")] == pytest.approx([75, 100 / 6, 100 / 12])
    assert (choice["votes"], choice["sign_test"]) == (24, test)
    assert find(found["choices"], aspect="coherence")["lose"] == 75
    even = find(found["choices"], aspect="fluency")
    assert (even["tie"], even["agreement"]["kappa"], even["sign_test"]["p"]) == (100, None, None)
    assert [(rater["checks_passed"], rater["blank"]) for rater in found["raters"]] == [(8, 0), (8, 0)]
    lines = [" ".join(line.split()) for line in pame("survey", "import", "survey", "back").splitlines()]
    assert "base empathy 75.0 16.7 8.3 1.00 (12) 9-2 0.065" in lines
    assert "base fluency 0.0 0.0 100.0 n/a 0-0 n/a" in lines


def test_kappa_of_choices_is_over_systems_and_not_over_sides(export, results):
    """The second rater dissents on item 0: agreement is 11/12, and by chance (17² + 5² + 2²)/24²."""

    def dissenting(replies):
        return attentive(replies[::-1] if reply("ours", 0) in replies else replies)

    _, first, _, second = export().split()
    save(first, filled(first))
    save(second, filled(second, dissenting))
    choice = results()["choices"][0]
    assert choice["agreement"]["kappa"] == pytest.approx((528 - 318) / (576 - 318))
    assert (choice["sign_test"]["items_won"], choice["sign_test"]["items_tied"]) == (8, 2)


def test_the_first_system_meets_each_other_and_one_alone_is_only_rated(export, results):
    for path in export(write_system("ours"), write_system("base"), f"w={write_system('weak')}").split():
        save(path, filled(path))
    assert [(row["against"], row["win"]) for row in results()["choices"][::3]] == [("base", 75), ("w", 100)]
    assert export("ours.jsonl", out="alone", raters=1).split() == ["alone/sheets/rater1-rating.xlsx"]


def test_sheets_are_blind_balanced_and_in_each_raters_own_order(export):
    paths = export(f"zebra={write_system('ours')}", f"quagga={write_system('weak')}").split()
    for path in paths:
        with ZipFile(path) as parts:
            assert not any(
                re.search(rb"zebra|quagga|d\d+:2|scrambled", parts.read(n)) for n in parts.namelist()
            )
    rating1, choice1, rating2, _ = (read_sheet(path)[2:] for path in paths)
    first, second = ([row[1:3] for row in rows] for rows in (rating1, rating2))
    assert first != second
    assert sorted(first) == sorted(second)
    assert Counter("1 stars" in row[2] for row in choice1 if "stars" in row[2]) == {True: 6, False: 6}
    checks = [place for place, row in enumerate(rating1) if "stars" not in row[2]]
    assert checks[-1] - checks[0] >= len(checks) == 8
    styles = {tuple(cell.style_id for cell in row) for row in load_workbook(paths[0]).active.iter_rows(3)}
    assert len(styles) == 1


def test_a_scrambled_text_keeps_its_words_and_looks_but_no_neighbours():
    original = REFERENCE.lower().rstrip(".").split()
    for seed in range(50):
        text = scramble(REFERENCE, random.Random(seed))
        words = text.lower().removesuffix(".").split()
        assert (text[0].isupper(), text[-1], sorted(words)) == (True, ".", sorted(original))
        assert not set(pairwise(words)) & set(pairwise(original))


def test_items_are_spread_over_dialogues_and_long_contexts_keep_their_end(pame, caplog):
    rows = [
        {"id": f"{name}:{turn}", "reply": name, "context": [f"{name} turn {n}" for n in range(turn)]}
        for name, turns in (("long", range(10, 60)), ("b", [1]), ("c", [1]))
        for turn in turns
    ]
    Path("one.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sheet = pame("survey", "export", "one.jsonl", "--out", "s", "--items", 3, "--raters", 1).strip()
    shown = {row[2]: row[1].split("\n") for row in read_sheet(sheet)[2:]}
    assert shown["b"] == ["(start)", "b turn 0"]
    assert (len(shown), shown["long"][0], len(shown["long"])) == (3, "(continued)", 9)
    assert "long turn 0" not in shown["long"]
    tab = load_workbook(sheet).active
    assert all(tab.row_dimensions[c.row].height >= 14 * len(c.value.split("\n")) for c in tab["B"][2:])
    assert "0 attention checks" in caplog.text
    pame("survey", "export", "one.jsonl", "--out", "t", "--items", 4, "--raters", 1)
    assert "4 items come from 3 dialogues" in caplog.text


def test_replies_that_look_like_formulas_stay_text(export):
    texts = [*FORMULAS, "", "bad \uffff"]
    [path] = export(write_system("odd", len(texts), texts.__getitem__), raters=1).split()
    cells = {row[2].value: row[2] for row in load_workbook(path).active.iter_rows(3)}
    assert {*FORMULAS, "(no reply)"} <= cells.keys()
    assert {cell.data_type for cell in cells.values()} == {"s"}
    assert all(cells[text].quotePrefix for text in FORMULAS[:4])


def test_an_export_overwrites_nothing_and_can_be_repeated_elsewhere(export):
    path = Path(export().split()[0])
    before = save(path, filled(path)).read_bytes()
    assert "Choose another --out" in export(fails=True)
    assert path.read_bytes() == before
    export(out="again")
    assert Path("again/key.json").read_text() == Path("survey/key.json").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"count": 10}, "base.jsonl lacks 'd10:2', 'd11:2'"),
        ({"count": 20}, "ours.jsonl lacks 'd12:2', 'd13:2', 'd14:2', 'd15:2', 'd16:2' and 3 more"),
        ({"context": ["Else."]}, "base.jsonl, line 1: the context of 'd0:2' is not the one at ours.jsonl"),
        ({"context": None, "reference": "Else."}, "base.jsonl, line 1: the reference of 'd0:2'"),
    ],
)
def test_mismatched_systems_are_named(export, change, message):
    assert message in export(write_system("ours"), write_system("base", **change), fails=True)
    assert not Path("survey").exists()


def test_one_systems_contexts_are_enough_and_their_spelling_may_differ(export):
    assert "need the `context`" in export(write_system("base", 1, context=None), fails=True)
    assert "both called base" in export("base.jsonl", "base.jsonl", fails=True)
    lowered = write_system("weak", 1, context='zoë : day 0 , " well " , one two three\nben : yes go on do')
    rows = read_sheet(export("base.jsonl", write_system("ours", 1), lowered).split()[0])
    assert rows[2][1].endswith("Ben: Yes, go on; do.")


def test_sheets_saved_in_any_way_give_the_same_figures(sheets, results):
    clean = results("back")
    for seed in range(12):
        chance = random.Random(seed)
        for number, (title, header, *rows) in enumerate(sheets.values()):

            def retype(cell, chance=chance):
                if isinstance(cell, int):
                    return chance.choice(
                        [cell, float(cell), f"{cell},0", f"{cell}.00", f" {cell} ", chr(0xFF10 + cell)]
                    )
                return chance.choice([cell, cell.lower(), cell.upper(), f"{cell}\xa0"])

            rows = [[*map(retype, row), chance.choice([None, "hmm, odd"])] for row in rows]
            header = [*map(retype, header), chance.choice([None, "Notes"])]
            order = [*chance.sample(range(len(header) - 1), len(header) - 1), len(header) - 1]
            order = order if chance.random() < 0.3 else sorted(order)
            rows += [rows[0], [None] * len(header), ["Average", *[None] * (len(header) - 3), 3.42, None]]
            chance.shuffle(rows)
            table = [[row[place] for place in order] for row in (header, *rows)]
            above = chance.choice([[], [title], [["Done on Monday"], [], title]])
            path = f"{seed}/{number}{chance.choice(['.xlsx', '.csv', '.CSV'])}"
            save(path, above + table, chance.choice(",;\t"), chance.choice(["utf-8", "utf-8-sig"]))
        assert results(seed) == clean, seed


def test_a_sheet_counts_once_and_two_versions_of_it_are_refused(sheets, results, pame, caplog):
    clean, rows = results("back"), sheets["rater1-rating"]
    save("back/copy.xlsx", rows)
    Path("back/~$copy.xlsx").write_text("a lock")
    assert results("back", "survey/sheets") == clean
    assert "repeats 96 answers" in caplog.text
    rows[4][-1] = 2
    save("back/copy.xlsx", rows)
    message = pame("survey", "import", "survey", "back", fails=True)
    assert re.search(r"rater1-rating.csv, row 5: fluency is .*copy.xlsx, tab Sheet, row 5", message)


def test_an_edited_reply_is_reported_and_its_answers_count(sheets, results, caplog):
    clean, rows = results("back"), sheets["rater1-rating"]
    rows[2][2] = "Err:509"
    save("back/rater1-rating.csv", rows)
    assert results("back") == clean
    assert "row 3: the text under reply was changed" in caplog.text


def test_blanks_are_counted_and_never_become_marks(sheets, results, caplog):
    title, header, *rows = sheets["rater2-rating"]
    rows = [row for row in rows if row[2] != reply("base", 0)]
    next(row for row in rows if row[2] == reply("base", 1))[-3] = None
    save("back/rater2-rating.csv", [title, header, *rows])
    found = results("back")
    base = find(found["ratings"], system="base", aspect="empathy")
    assert (base["mean"], base["agreement"]["items"], base["sign_test"]["items_won"]) == (2.75, 10, 9)
    assert found["raters"][1]["blank"] == 4
    assert "rater2-rating has 92 of its 96 answers" in caplog.text


@pytest.mark.parametrize(("rating", "choice"), [(1, "A"), (5, "tie")])
def test_a_rater_who_gives_one_answer_is_reported_and_left_out(sheets, results, pame, caplog, rating, choice):
    for name, answer in (("rater2-rating", rating), ("rater2-choice", choice)):
        save(f"back/{name}.csv", filled(f"survey/sheets/{name}.xlsx", lambda _, answer=answer: [answer] * 3))
    found = results("back")
    assert [(rater["failed"], rater["counted"]) for rater in found["raters"]] == [
        (False, True),
        (True, False),
    ]
    assert re.search("rater2 passed . of 8 attention checks, and is left out", caplog.text)
    assert found["ratings"][3]["mean"] == 2.75
    assert results("back", "--keep-failed")["ratings"][3]["mean"] == (2.75 + rating) / 2
    assert "--keep-failed" in pame("survey", "import", "survey", "back/rater2-rating.csv", fails=True)


@pytest.mark.parametrize("suffix", [".xlsx", ".csv"])
def test_a_wrong_cell_is_named(sheets, pame, suffix):
    for name, row, column, value, message in [
        ("rater1-rating", 2, -1, 6, "3: fluency is '6'. Enter one of 1, 2, 3, 4, 5"),
        ("rater1-rating", 2, -2, "3,5", "3: coherence is '3,5'"),
        ("rater1-choice", 2, -3, 1, "3: empathy is '1'. Enter one of A, B, tie"),
        ("rater1-rating", 2, 0, None, "3: this survey has no code ''"),
        ("rater1-rating", 2, 0, "BBBBBBBB", "3: this survey has no code 'BBBBBBBB'"),
        ("rater1-rating", 1, -1, "Flow", "fluency"),
        ("rater1-rating", 1, 1, "Fluency", "two columns are named fluency"),
    ]:
        rows = [list(cells) for cells in sheets[name]]
        rows[row][column] = value
        found = pame("survey", "import", "survey", save(f"wrong{suffix}", rows), fails=True)
        assert found.startswith(f"Error: wrong{suffix}")
        assert message in found


def test_a_wrong_file_is_named(sheets, export, pame):
    def error(*arguments):
        return pame("survey", "import", *arguments, fails=True)

    title, header, *rows = sheets["rater1-rating"]
    apart = [[code, *row[1:]] for code, row in zip(sorted(row[0] for row in rows), rows, strict=True)]
    assert "single columns" in error("survey", save("sorted.xlsx", [title, header, *apart]))
    other = export("ours.jsonl", write_system("weak"), out="other").split()[0]
    assert f"{other} is a sheet of another survey" in error("survey", other)
    assert "No answers in survey/sheets" in error("survey")
    assert "No key.json in back" in error("back")
    assert "There is no nowhere" in error("survey", "nowhere")
    for name, message in (("cut.xlsx", "Cannot open cut.xlsx"), ("calc.ods", "Save it as .xlsx")):
        Path(name).write_bytes(Path(other).read_bytes()[:500])
        assert message in error("survey", name)
    for key, message in (('{"format": 2}', "Upgrade PAME"), ('{"format": 1}', "is damaged")):
        Path("other/key.json").write_text(key)
        assert message in error("other")


def test_the_commands_import_no_torch():
    modules = "pame.cli.main, pame.evaluation.survey.export, pame.evaluation.survey.tables"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; sys.exit('torch' in sys.modules)"], check=True
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_a_round_trip_through_libreoffice(export, results, tmp_path, caplog):
    paths = export(
        write_system("ours"), write_system("odd", text=lambda n: FORMULAS[n % len(FORMULAS)])
    ).split()
    for path in paths:
        book = load_workbook(path)
        for cells, row in zip(book.active.iter_rows(3), filled(path)[2:], strict=True):
            for cell, answer in zip(cells[-3:], row[-3:], strict=True):
                cell.value = answer
        book.save(path)
    clean = results()
    office = ["soffice", f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless"]
    text = "csv:Text - txt - csv (StarCalc):{},34,76"
    for folder, target in (("xlsx", "xlsx"), ("commas", text.format(44)), ("semicolons", text.format(59))):
        subprocess.run([*office, "--convert-to", target, "--outdir", folder, *paths], check=True, timeout=120)
        assert results(folder) == clean
    assert "was changed" not in caplog.text
    assert set(FORMULAS) <= {row[2] for row in read_sheet("xlsx/rater1-rating.xlsx")}
