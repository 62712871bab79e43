import json
import random

import pytest

from pame.dialogue import TYPES, Dialogue, Media, Turn
from pame.errors import UserError
from pame.io.dialogues import MAX_CHARACTERS, MAX_TURNS, dialogue_to_json, read_json_lines

HELLO = {"speaker": "Ana", "text": "Hello."}


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        path = tmp_path / "talk.jsonl"
        text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
        path.write_text(text, encoding="utf-8")
        return [placed.dialogue for placed in read_json_lines(path)]

    return read


def with_turn(**fields):
    return {"turns": [HELLO, HELLO | fields]}


def test_every_field_is_normalised(read, tmp_path):
    turn = {
        "Speaker": 7,
        "text": " It\u2019s\nme ",
        "emotion": "Joy ",
        "media": "a\\1.mp4",
        "personality": "enfp",
    }
    expected = Turn("7", "It's me", "joy", Media(tmp_path / "a" / "1.mp4"), "ENFP")
    assert read({"ID": 12.0, "turns": [turn]}) == [Dialogue("12", (expected,))]


def test_a_missing_id_is_the_line_number(read):
    dialogues = read(
        "\ufeff", {"turns": [HELLO]}, {"id": 0, "turns": [HELLO]}, {"id": None, "turns": [HELLO]}
    )
    assert [dialogue.id for dialogue in dialogues] == ["2", "0", "4"]


def test_null_and_empty_options_are_absent(read):
    (dialogue,) = read(with_turn(emotion="", media=float("nan"), personality=" "))
    assert dialogue.turns[1] == Turn("Ana", "Hello.")


def test_a_name_in_another_letter_case_is_the_same_speaker(read):
    (dialogue,) = read(with_turn(speaker="ANA"))
    assert [turn.speaker for turn in dialogue.turns] == ["Ana", "Ana"]


def test_other_keys_are_ignored_with_one_warning(read, caplog):
    assert len(read(with_turn(emoton="joy") | {"idx": 0}, with_turn(emoton="joy", speaker_id=4))) == 2
    (message,) = caplog.messages
    assert "'emoton', 'idx', 'speaker_id'" in message


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"turns": [', "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        ('"Hello."', "expected an object"),
        ({"turns": ["Hello."]}, "turn 1: expected an object"),
        ({"turns": HELLO}, "'turns' must be a list"),
        ({"turns": []}, "no turns"),
        (HELLO, "no turns"),
        ({"turn": [HELLO]}, "Did you mean 'turns'"),
        ({"id": "first", "turns": [HELLO]}, "line 1 has the id 'first'"),
        ({"id": True, "turns": [HELLO]}, "'id' is true"),
        ({"turns": [{"text": "Hello."}]}, "turn 1: the speaker is missing"),
        (with_turn(text=" \n"), "turn 2: the text is missing or empty"),
        (with_turn(text=["Hello."]), "turn 2: 'text' is"),
        (with_turn(speaker=float("nan")), "turn 2: the speaker is missing"),
        (with_turn(emotion=[3]), "turn 2: 'emotion' is .3."),
        (
            {"turns": [{"speaker": "A", "said": "Hi"}]},
            "turn 1: it has no text, but 'said'.*data.columns.text",
        ),
        (with_turn(personality="ENFX"), "turn 2: unknown personality 'ENFX'"),
        (with_turn(Text="Bye."), "'text' is given twice"),
        (with_turn(text="a" * (MAX_CHARACTERS + 1)), "turn 2: .*characters, over the limit"),
        ({"turns": [HELLO] * (MAX_TURNS + 1)}, "turns, over the limit"),
    ],
)
def test_faults_name_the_file_and_line(read, line, message):
    with pytest.raises(UserError, match=f"talk.jsonl, line 2.*{message}"):
        read({"id": "first", "turns": [HELLO]}, line)


def test_the_limits_themselves_are_allowed(read):
    long, many = read(with_turn(text="a" * MAX_CHARACTERS), {"turns": [HELLO] * MAX_TURNS})
    assert (len(long.turns[1].text), len(many.turns)) == (MAX_CHARACTERS, MAX_TURNS)


def test_an_empty_file_is_refused(read):
    with pytest.raises(UserError, match=r"talk\.jsonl is empty"):
        read("", " ")


@pytest.mark.parametrize("seed", range(10))
def test_written_dialogues_read_back(read, tmp_path, seed):
    rng = random.Random(seed)

    def turn():
        return Turn(
            rng.choice(["Ana", "Zoë", "3"]),
            " ".join(rng.choices(["so,", '"no"', "café", "你好", "\\n", "{}", "🙂"], k=rng.randint(1, 6))),
            rng.choice([None, "joy"]),
            rng.choice(
                [
                    None,
                    Media(
                        tmp_path.parent / "clip.mp4", rng.choice([None, (0, 2.5)]), rng.choice([None, "left"])
                    ),
                ]
            ),
            rng.choice([None, *TYPES]),
        )

    dialogues = [Dialogue(f"d{n}", tuple(turn() for _ in range(rng.randint(1, 5)))) for n in range(8)]
    assert read(*(json.dumps(dialogue_to_json(d), ensure_ascii=seed % 2) for d in dialogues)) == dialogues


def test_any_value_anywhere_is_read_or_refused_with_a_message(read):
    rng = random.Random(0)
    values = [None, True, 0, 1.5, float("inf"), "", "\ud800", "\x00", "x", [], [[]], {}, {"a": 1}]
    refusals = []
    for _ in range(300):
        line = with_turn(
            **{rng.choice(["speaker", "text", "emotion", "media", "personality"]): rng.choice(values)}
        )
        line[rng.choice(["id", "id", "turns"])] = rng.choice(values)
        try:
            (dialogue,) = read(line)
        except UserError as error:
            refusals.append(str(error))
        else:
            assert all(turn.speaker and turn.text and turn.text.isprintable() for turn in dialogue.turns)
    assert 0 < len(refusals) < 300
    assert all("line 1" in refusal for refusal in refusals)
