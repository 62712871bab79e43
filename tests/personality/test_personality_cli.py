"""`pame personality train` and `predict`, on made-up users."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from pame.cli.personality import app
from pame.dialogue import TYPES
from pame.errors import UserError
from pame.personality.users import read_users

HOBBIES = {
    "E": "party",
    "I": "library",
    "S": "hammer",
    "N": "galaxy",
    "T": "proof",
    "F": "hug",
    "J": "schedule",
    "P": "wander",
}
FILLER = [a + b + "o" for a in "bcdglm" for b in "aeiou"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hobbies(name):
    return " ".join(HOBBIES[letter] for letter in name)


def write_users(names=TYPES * 5, hint=hobbies, last_row=""):
    rng = np.random.default_rng(0)
    rows = [f"{name},'{hint(name)}|||{' '.join(rng.choice(FILLER, 12))}'\n" for name in names]
    Path("users.csv").write_text("type,posts\n" + "".join(rows) + last_row)


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_trained_weights_learn_the_types_and_hold_no_words():
    write_users()
    report = json.loads(run("train", "users.csv", "--json"))
    assert (report["training_users"], report["held_out_users"]) == (64, 16)
    assert report["held_out"][-1]["balanced_accuracy"] > 90
    assert b"library" not in Path("checkpoints/indicator.safetensors").read_bytes()
    for name in ("INFP", "ESTJ", "ENTP"):
        answer = json.loads(run("predict", hobbies(name), "--weights", report["weights"]))
        assert answer["type"] == name
        assert {letter for letter, chance in answer["probabilities"].items() if chance > 0.5} == set(name)


def test_users_who_name_their_type_are_found_out_only_without_masking():
    write_users(TYPES * 15, hint=lambda name: f"as an {name}")
    masked = json.loads(run("train", "users.csv", "--json"))
    unmasked = json.loads(run("train", "users.csv", "--json", "--no-mask", "--out", "unmasked.safetensors"))
    assert masked["held_out"][-1]["balanced_accuracy"] < 62
    assert unmasked["held_out"][-1]["balanced_accuracy"] > 90


def test_the_seed_decides_the_weights_and_nothing_is_overwritten_unasked():
    write_users()
    weights = Path("checkpoints/indicator.safetensors")
    assert "16 held-out users" in run("train", "users.csv")
    first = weights.read_bytes()
    with pytest.raises(UserError, match="--overwrite"):
        run("train", "users.csv", "--seed", "1")
    assert weights.read_bytes() == first
    run("train", "users.csv", "--seed", "1", "--overwrite")
    assert weights.read_bytes() != first
    run("train", "users.csv", "--overwrite")
    assert weights.read_bytes() == first


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"last_row": "INFQ,hello"}, "users.csv, line 82: unknown type 'INFQ'. Did you mean"),
        ({"last_row": "INFP, ||| "}, "users.csv, line 82: posts is empty"),
        ({"names": TYPES[:8] * 5}, r"users.csv: too few users \(0 with I\)"),
        ({"names": TYPES}, "users.csv: too few users"),
        ({"names": ()}, "users.csv: too few users"),
    ],
)
def test_a_bad_table_is_named_and_nothing_is_written(table, message):
    write_users(**table)
    with pytest.raises(UserError, match=message):
        run("train", "users.csv")
    assert not Path("checkpoints").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "absent.csv"], "Cannot read absent.csv"),
        (["train", "texts.csv"], "texts.csv: no column posts"),
        (["train", "texts.csv", "--out", "."], "is a folder"),
        (["predict", " "], "TEXT is empty"),
        (["predict", "hello", "--weights", "absent"], "No indicator file at absent"),
        (["predict", "hello", "--weights", "texts.csv"], "not a safetensors file"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    Path("texts.csv").write_text("type,text\nINFP,hello\n")
    with pytest.raises(UserError, match=message):
        run(*arguments)


def test_repeated_and_wordless_users_are_skipped_with_a_warning(caplog):
    write_users(last_row="infp-t,hello there\nINFP,hello there\nENTJ,https://example.org|||ENTJ\n")
    assert [user.type for user in read_users(Path("users.csv"))[80:]] == ["INFP"]
    assert "line 83: skipped" in caplog.text
    assert "line 84: skipped" in caplog.text


def test_predicting_imports_neither_torch_nor_scikit_learn():
    code = (
        "import sys; from pame.cli.personality import app; app(['predict', 'hello'], standalone_mode=False);"
        "sys.exit(bool({'torch', 'sklearn'} & set(sys.modules)))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["type"] in TYPES


def test_each_half_trains_on_its_own_users():
    write_users(TYPES * 10)
    for half in "12":
        report = json.loads(run("train", "users.csv", "--json", "--half", half, "--out", half))
        assert (report["training_users"], report["held_out_users"]) == (64, 16)
    assert Path("1").read_bytes() != Path("2").read_bytes()
