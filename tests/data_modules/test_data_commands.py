import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from pame.cli.data import app
from pame.config import DataConfig
from pame.data_modules.corpora import open_corpus
from pame.dialogue import SPLITS
from pame.io.dialogues import read_json_lines

PAME = [sys.executable, "-c", "from pame.cli.main import main; main()", "data"]
TURNS = [{"speaker": "Zoë", "text": "你好 [/b]", "emotion": "joy"}, {"speaker": "Ben", "text": "Hello."}]
COUNTS = {"dialogues": 1, "turns": 2, "replies": 1, "labelled": 1}


@pytest.fixture
def folder(tmp_path):
    for split in SPLITS:
        (tmp_path / f"{split}.jsonl").write_text(json.dumps({"turns": TURNS}) + "\n")
    return tmp_path


def check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)], catch_exceptions=False)


def test_check_counts_every_split(folder):
    result = check(folder, "--json")
    assert result.exit_code == 0
    assert json.loads(result.stdout) == {"splits": dict.fromkeys(SPLITS, COUNTS), "problems": []}
    rows = [[word for word in line.split() if word.isalnum()] for line in check(folder).stdout.splitlines()]
    assert ["valid", "1", "2", "1", "1"] in rows


def test_check_gathers_the_problems_of_every_split_and_fails(folder):
    (folder / "valid.jsonl").write_text(json.dumps({"turns": [TURNS[0] | {"emotion": "[/b]"}]}))
    (folder / "test.jsonl").unlink()
    result = check(folder, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["splits"]) == (1, {"train": COUNTS})
    label, missing = report["problems"]
    assert "valid.jsonl, line 1" in label
    assert "test.jsonl" in missing
    assert "'[/b]'" in check(folder).stderr


def test_a_fault_in_train_is_listed_once(folder):
    (folder / "train.jsonl").write_text("{")
    (problem,) = json.loads(check(folder, "--json").stdout)["problems"]
    assert "train.jsonl, line 1" in problem


def test_other_counts_and_no_replies_are_problems_but_not_failures(tmp_path):
    for name in ("train", "dev", "test"):
        text = "Utterance,Speaker,Emotion,Dialogue_ID,Utterance_ID\nI won!,Ana,joy,0,0\n"
        (tmp_path / f"{name}_sent_emo.csv").write_text(text)
    result = check("meld", "--root", tmp_path, "--json")
    counts, replies, *_ = json.loads(result.stdout)["problems"]
    assert result.exit_code == 0
    assert "train split has 1 dialogues (published: 1,038)" in counts
    assert "train split has no replies" in replies


def test_an_export_is_utf8_in_any_locale_and_reads_back(folder):
    environment = os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": "ascii", "PYTHONUTF8": "0"}
    output = subprocess.check_output([*PAME, "export", folder, "--split", "test"], env=environment)
    assert "你好".encode() in output
    (folder / "exported.jsonl").write_bytes(output)
    assert [placed.dialogue for placed in read_json_lines(folder / "exported.jsonl")] == open_corpus(
        DataConfig(str(folder))
    ).read("test")


def test_an_export_into_a_closed_pipe_is_quiet(folder):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [*PAME, "export", folder, "--split", "train"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert result.stderr == b""


def test_a_mistake_is_one_line_on_standard_error():
    result = subprocess.run([*PAME, "export", "sample", "--split", "dev"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "Error: Unknown split 'dev'. Choose from: train, valid, test.\n"


def test_the_data_commands_import_no_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, pame.cli.data; assert 'torch' not in sys.modules"], check=True
    )
