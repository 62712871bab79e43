"""Big Five scores, a turn's intent and a dialogue's system prompt, in files."""

import csv
import math
from dataclasses import replace

import pytest

from pame.config import ColumnsConfig
from pame.dialogue import Dialogue, Turn
from pame.errors import UserError
from pame.io.dialogue_table import read_placed_dialogues, stream_dialogues
from pame.io.traits import read_letters
from support.files import parse_lines, write_lines

HELLO = {"speaker": "Ana", "text": "Hello."}
PLAIN = Dialogue("1", (Turn("Ana", "Hello."),))


def read(path, **columns):
    return [placed.dialogue for placed in read_placed_dialogues(path, ColumnsConfig(**columns))]


def write_table(path, *rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, ["dialogue_id", *HELLO, *rows[0]])
        writer.writeheader()
        writer.writerows({"dialogue_id": 1, **HELLO, **row} for row in rows)
    return path


@pytest.mark.parametrize(
    ("value", "letters"),
    [
        (" ef", "EF"),
        ({"conscientiousness": 1, "agreeableness": 0.6, "Openness": 0.7, "extraversion": 0.9}, "ENFJ"),
        ({"conscientiousness": 0, "agreeableness": 0.4, "openness": 0.3, "extraversion": 0.1}, "ISTP"),
        ({"openness": 0.5, "extraversion": None, "agreeableness": math.nan}, None),
        ('{"openness": 0.9, "extraversion": null}', "N"),
        ("{'openness': 0.9, 'extraversion': 0.1, 'agreeableness': None}", "IN"),  # a data frame's
        ("{\u201copenness\u201d: 0.9}", "N"),
        ("openness=0.9,extraversion = .1", "IN"),
        ("Openness: 0,9; extraversion: 0,8", "EN"),
    ],
)
def test_scores_become_letters(value, letters):
    assert read_letters("There is no type", value) == letters


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("EI", "Choose from"),
        ("ENFP openness=0.1", "Choose from"),
        ("openness=0.9 extraversion", "from 0 to 1"),
        ("openness=", "from 0 to 1"),
        ("openness=0.9 openness=0.1", "two scores"),
        ({"extroversion": 0.9}, "Did you mean 'extraversion'"),
        ({"openness": 4}, "from 0 to 1"),
        ({"openness": 10**400}, "from 0 to 1"),
        ({"openness": True}, "from 0 to 1"),
    ],
)
def test_no_part_of_a_personality_is_lost_unsaid(value, message):
    with pytest.raises(UserError, match=message):
        read_letters("There is no type", value)


def test_both_formats_take_scores_and_intents_and_warn_of_neuroticism_once(tmp_path, caplog):
    fields = {"personality": {"openness": 0.9, "neuroticism": 0.2}, "intent": " Self-Disclosure"}
    expected = [replace(PLAIN, turns=(Turn("Ana", "Hello.", personality="N", intent="self-disclosure"),) * 2)]
    lines = write_lines(tmp_path / "a.jsonl", [{"turns": [HELLO | fields] * 2}])
    for path in (lines, write_table(tmp_path / "a.csv", fields, fields)):
        caplog.clear()
        assert read(path) == expected
        assert caplog.text.count("neuroticism has no MBTI axis") == 1


def test_an_export_keeps_the_system_prompt_and_the_intents(pame, tmp_path):
    dialogue = {
        "id": "1",
        "system": "Be kind.\nBe brief.",
        "turns": [HELLO | {"personality": "EF", "intent": "wishing"}],
    }
    write_lines(tmp_path / "train.jsonl", [dialogue | {"system": " Be kind.\r\nBe brief. "}])
    assert parse_lines(pame("data", "export", tmp_path, "--split", "train")) == [dialogue]


@pytest.mark.parametrize(
    ("of_dialogue", "of_turn"),
    [
        ({"persona": ["I like cats."]}, {}),
        ({"system": {"name": "x"}}, {}),
        ({"system": 1.5}, {}),
        ({"systems": "x"}, {}),
        ({"intent": {"act": "book"}}, {}),
        ({"replies": ["No."]}, {}),
        ({}, {"content": "x"}),
        ({}, {"intents": "x"}),
        ({}, {"intent": ["greet"]}),
        ({}, {"neuroticism": 0.5}),
    ],
)
def test_a_corpus_keeps_keys_of_its_own(tmp_path, caplog, of_dialogue, of_turn):
    path = write_lines(tmp_path / "a.jsonl", [{"turns": [HELLO | of_turn], **of_dialogue}])
    assert read(path) == list(stream_dialogues(path, ColumnsConfig())) == [PLAIN]
    assert caplog.text.count(f"unknown keys {next(iter(of_dialogue | of_turn))!r}") == 2


def test_only_a_dialogue_to_answer_asks_for_controls(tmp_path, caplog):
    path = write_lines(
        tmp_path / "a.jsonl", [{"turns": [HELLO], "intent": "wishing", "persona": " ", "replier": 0}]
    )
    assert next(stream_dialogues(path, ColumnsConfig())).asked == {"intent": "wishing", "replier": "0"}
    assert not caplog.text
    assert read(path) == [PLAIN]
    assert "unknown keys 'intent', 'replier'" in caplog.text


@pytest.mark.parametrize("name", ["intents", "intent2", "content", "system", "persona"])
def test_a_table_keeps_columns_of_its_own(tmp_path, name):
    assert read(write_table(tmp_path / "a.csv", {name: "x"})) == [PLAIN]


def test_an_intent_column_that_holds_another_field_is_no_intent(tmp_path):
    [dialogue] = read(write_table(tmp_path / "a.csv", {"Intent": "joy"}), emotion="Intent")
    assert dialogue.turns == (Turn("Ana", "Hello.", "joy"),)
