import csv
import random

import pytest

from pame.errors import UserError
from pame.io.table import Row, read_table
from pame.io.text import clean_text, read_text

CLEAN = 'id,full_text\n1,"Well, ""no"""\n2,Fine\n'
CELLS = [{"id": "1", "full_text": 'Well, "no"'}, {"id": "2", "full_text": "Fine"}]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return list(read_table(path, ["id", "full_text"], **options))

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "My export, May\n\n" + CLEAN,
        CLEAN.replace('"""\n', '"""  \n').replace("2,", '"2" ,'),
        CLEAN.replace("2,", "\ufeffID,Full text\n2,"),
        "\n" * 30 + CLEAN,
        CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        'sep=;\n"ID";"Full Text"\n1;"Well, ""no"""\n2;Fine\n',
        'full-text\tnote\tid\n"Well, ""no"""\t\t1\nFine\tx\t2\n',
        ',id,"note, if any",full_text\n0, 1 ,, "Well, ""no"""\n1,2,x,Fine \n',
    ],
)
def test_saved_forms_read_alike(read, text):
    assert [row.cells for row in read(text)] == CELLS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "is empty"),
        ("```csv\nid,full_text\n1,Hi\n```", "Markdown fence"),
        ("id,words\n1,Hi\n", "no column full_text"),
        ("id,full_text,ID\n1,Hi,2\n", "line 1: two columns are named id"),
        ("id,full_text\n1,Well, no\n", "line 2: 3 cells where the header has 2"),
        ("id,full_text,,\n1,Well, no,,\n", "line 2: 5 cells"),
        ("id,full_text,note\n1,Hi,x\nHi,x\n", "line 3: 2 cells"),
        ('id,full_text\n1,Hi\n2,"Open\n3,Lost\n', "line 3: .*double quotes"),
        ('id\tfull_text\n1\t"Fine" is all he said.\n', "line 2: a cell opens with a double quote"),
        ("{\\rtf1\\ansi\nid,full_text\\\n1,Hi}", "is rich text"),
        ("id,full_text\n1,Hi\nfull_text,id\nHo,2\n", "line 3: a second header, unlike the first"),
        ("id,full_text\n1,#NAME?\n", "line 2: .*formula"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(UserError, match=f"table.csv.*{message}"):
        read(text)


def test_lines_are_counted_through_titles_and_cells_of_several_lines(read):
    rows = read('Title\nid,full_text\n1,"a\nb"\n\n2,c\n')
    assert [row.where.rpartition(", ")[2] for row in rows] == ["line 3", "line 6"]


def test_unquoted_rows_keep_their_quotes_and_may_have_an_unnamed_cell(read):
    rows = read('id,full_text\n1,"Open\n2,"Shut",more\n', quoted=False, unnamed=1)
    assert [row.cells["full_text"] for row in rows] == ['"Open', '"Shut"']


def test_quotes_that_join_rows_are_obeyed_aloud(read, caplog):
    [row] = read('id\tfull_text\n1\t"Hello\n2\tHe is 6 ft 2"\n')
    assert row.cells["full_text"] == "Hello\n2\tHe is 6 ft 2"
    assert "line 2: double quotes join 2 lines" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Text\nHi\nText\nHo\n", ["Hi", "Text", "Ho"]), ("id,text,act\n1,Text,Act\n", ["Text"])],
)
def test_text_may_be_a_columns_name(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    assert [row.cells["text"] for row in read_table(tmp_path / "a.csv", ["text"])] == expected


def test_whatever_a_csv_writer_wrote_reads_back(tmp_path):
    """But for the white space around a cell, and rows with nothing in them."""
    rng, path = random.Random(0), tmp_path / "table.csv"
    pieces = [*"ab ,;|\té\"\n\x85'\\", '" ', '""', "\n\n", "Text", "007", "1.0"]
    for _ in range(1000):
        names = rng.sample(["id", "who", "text", "note, if any", "two\nlines"], rng.randint(1, 5))
        rows = [
            ["".join(rng.choices(pieces, k=rng.randint(0, 6))) for _ in names]
            for _ in range(rng.randint(1, 6))
        ]
        with path.open("w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig"])) as file:
            quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
            dialect = {"delimiter": rng.choice(",;\t|"), "lineterminator": rng.choice(["\n", "\r\n"])}
            csv.writer(file, quoting=quoting, **dialect).writerows([names, *rows])
        written = [[cell.strip(" \t\n") for cell in row] for row in rows]
        assert [list(row.cells.values()) for row in read_table(path, names)] == [*filter(any, written)]


def test_whole_numbers():
    assert [Row("here", {"n": cell}).number("n") for cell in ("7", "007", "7.0", "7,0")] == [7] * 4
    for cell in ("", "7.5", "1,000", "-1", "NaN"):
        with pytest.raises(UserError, match="here: n is"):
            Row("here", {"n": cell}).number("n")


def test_unreadable_files_are_named(tmp_path):
    path = tmp_path / "latin.csv"
    with pytest.raises(UserError, match=r"Cannot read .*latin\.csv"):
        read_text(path)
    path.write_bytes("tea\ncafé\n".encode("cp1252"))
    with pytest.raises(UserError, match="line 2: not UTF-8"):
        read_text(path)


@pytest.mark.parametrize(
    ("raw", "clean"),
    [
        (" two\n\tlines ", "two lines"),
        ("it\u2019s \u201cfine\u201d", 'it\'s "fine"'),
        ("it\x92s over\x85", "it's over…"),
        ("Wait\x85\xa0 it\x92s", "Wait… it's"),
        ("cafÃ©", "café"),
        ("cafe\u0301 <3 &amp; 你好", "café <3 &amp; 你好"),
    ],
)
def test_clean_text(raw, clean):
    assert clean_text(raw) == clean
