import csv
import io
import json
import random

import pytest

from pame.errors import UserError
from pame.evaluation.systems import read_system
from pame.io.replies import read_replies

PIECES = [
    "yes",
    "No,",
    '"so"',
    "it's",
    "a;b",
    "=1+1",
    "<b>",
    "café",
    "好",
    "🙂",
    "{x}",
    "\\n",
    "|",
    "007",
    "null",
]


def read(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    return read_replies(tmp_path / name)


def as_table(rows, **dialect):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(row | {"context": "\n".join(row["context"])} for row in rows)
    return out.getvalue()


def random_rows(rng):
    def sentence(least):
        return " ".join(rng.choices(PIECES, k=rng.randint(least, 5)))

    keys = rng.sample(["id", "reply", "reference", "context"], 4)
    rows = [
        {"id": f"d{n}:1", "reply": sentence(0), "reference": sentence(1), "context": ["Hi.", sentence(1)]}
        for n in range(rng.randint(1, 6))
    ]
    return [{key: row[key] for key in keys} for row in rows]


@pytest.mark.parametrize("seed", range(25))
def test_every_format_gives_back_what_was_written(tmp_path, seed):
    rng = random.Random(seed)
    rows, end, mark = random_rows(rng), rng.choice(["\n", "\r\n"]), rng.choice(["", "\ufeff"])
    files = {
        "a.jsonl": end.join(json.dumps(row, ensure_ascii=seed % 2 == 0) for row in rows),
        "a.json": json.dumps(rows, indent=2),
        "a.csv": as_table(rows, delimiter=rng.choice(",;"), lineterminator=end),
        "a.tsv": as_table(rows, delimiter="\t", lineterminator=end),
    }
    for name, text in files.items():
        found = [
            {
                "id": r.id,
                "reply": r.text,
                "reference": r.reference,
                "context": [text for _, text in r.context],
            }
            for r in read(tmp_path, name, mark + text)
        ]
        assert found == rows, name


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(60):
        rows = random_rows(rng)
        name, text = rng.choice(
            [
                ("a.jsonl", "\n".join(map(json.dumps, rows))),
                ("a.json", json.dumps(rows)),
                ("a.csv", as_table(rows)),
            ]
        )
        place = rng.randrange(len(text))
        damaged = text[:place] + rng.choice(["", *'"{}[],\n\0']) + text[place + rng.choice([0, 1, 9, 999]) :]
        try:
            outcome = read(tmp_path, name, damaged)[0].where
        except UserError as error:
            outcome = str(error)
        assert name in outcome


def test_text_has_a_reply_on_each_line(tmp_path):
    replies = read(tmp_path, "a.txt", "No reply, then?\r\n  Good   night. \n\n")
    assert [(reply.id, reply.text) for reply in replies] == [("1", "No reply, then?"), ("2", "Good night.")]


def test_a_data_frames_export_is_understood(tmp_path):
    [reply] = read(tmp_path, "a.jsonl", '{"ID": 3.0, " Reply": NaN, "reference": NaN, "personality": "enfp"}')
    assert (reply.id, reply.text, reply.reference, reply.personality) == ("3", "", None, "ENFP")


def test_unknown_keys_are_named(tmp_path, caplog):
    read(tmp_path, "a.jsonl", '{"reply": "Hi", "references": "Hello"}')
    assert "'references'" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('id,reply\r\n1,"Hard.\n\nIf so, talk."\r\n2,Well done.\r\n', ["Hard. If so, talk.", "Well done."]),
        ('reply\r\nOh no, I am sorry.\r\n"Yes; no"\r\n', ["Oh no, I am sorry.", "Yes; no"]),
    ],
)
def test_valid_tables_are_read_as_they_are(tmp_path, text, expected, caplog):
    assert [reply.text for reply in read(tmp_path, "a.csv", text)] == expected
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,reply,generated,TRUE\n0,x,I am so very sorry,I am so very sorry\n"),
        ("a.jsonl", '{"reply": "x", "Generated": "I am so very sorry", "true": "I am so very sorry"}'),
    ],
)
def test_options_name_the_columns(pame, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    command = ["score", name, "--reply-column", "generated", "--reference-column"]
    figures = json.loads(pame(*command, "true"))
    assert (figures["length"], round(figures["bleu"])) == (5, 100)
    assert "gold" in pame(*command, "gold", fails=True)


def test_lines_that_look_like_a_log_are_warned_of(tmp_path, caplog):
    read(tmp_path, "a.txt", "Listen: it is fine.\nMeet me at 9:30.\n")
    assert not caplog.text
    read(tmp_path, "a.txt", "emotion:sad\nContext:['my cat is ill']\nPred:i am sorry\nRef:poor thing\n")
    assert "looks like a log" in caplog.text


def test_a_run_or_its_split_stands_for_its_file(tmp_path):
    (tmp_path / "valid").mkdir()
    turns = [{"speaker": "Ana", "text": "Hello."}]
    (tmp_path / "valid/replies.jsonl").write_text(json.dumps({"reply": "Hi", "context": turns}))
    assert read_system(tmp_path / "valid")[0].context == (("Ana", "Hello."),)
    with pytest.raises(UserError, match="pame evaluate"):
        read_system(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", "\n", "has no replies"),
        ("a.txt", "", "has no replies"),
        ("a.jsonl", '{"reply": "a"}\n{"reply": "b"', "line 2: not valid JSON"),
        ("a.json", '[\n{"reply": "a"},\n]', "line [23]: not valid JSON"),
        ("a.json", '["a"]', "item 1: expected an object"),
        ("a.jsonl", '{"response": "a"}', "line 1: there is no `reply`"),
        ("a.jsonl", '{"reply": null}', "there is no `reply`"),
        ("a.jsonl", '{"reply": ["a", "b"]}', "`reply` is not text"),
        ("a.jsonl", '{"reply": "a", "Reply": "b"}', "given twice"),
        ("a.jsonl", '{"reply": "a", "context": [{"content": "b"}]}', "has no text"),
        ("a.jsonl", '{"reply": "a", "context": 3}', "neither text nor a list"),
        pytest.param("a.txt", "a" * 10_001, "over the limit", id="long"),
        ("a.csv", "id,reply\n1,a\n1.0,b\n", "line 3: the id '1' is also that of .*line 2"),
        ("a.csv", "id,reply\n2,a\n,b\n", "line 3: there is no id"),
        ("a.csv", "id,reply\n1,Well, no.\n", "line 2: 3 cells"),
        ("a.csv", "id,generated\n1,No.\n", "no column reply.*--reply-column"),
        ("a.txt", "a\n\nb\n", "line 2 is empty"),
        ("a.txt", '{"reply": "a"}\n', "JSON or a header"),
        ("a.txt", "id\treply\n1\ta\n", "JSON or a header"),
        ("a.xlsx", "", "Save it as CSV"),
        ("a.out", "a", "name it .jsonl"),
    ],
)
def test_a_mistake_is_named(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, text)


def test_a_folder_of_seeds_and_a_baseline_are_told_apart(tmp_path):
    (tmp_path / "test").mkdir()
    (tmp_path / "test/metrics.json").touch()
    with pytest.raises(UserError, match="baseline writes none"):
        read_system(tmp_path)
    (tmp_path / "seed-0").mkdir()
    with pytest.raises(UserError, match=r"such as .*seed-0"):
        read_system(tmp_path)
