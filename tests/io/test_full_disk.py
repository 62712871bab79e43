"""A limit on the size of files stands in for a full disk: both fail a write, and neither names the file."""

import errno
import resource
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch

from pame.io.atomic import write_text, writing
from pame.llm.cache import AnswerCache
from pame.llm.chat import Answer, Request
from pame.runs.metrics_csv import MetricsCsv
from pame.runs.saved_model import save_weights
from support.files import write_lines


@contextmanager
def no_room(size=4):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_text(path, "too many words"),
        lambda path: save_weights({"weight": torch.ones(99)}, path),
        lambda path: MetricsCsv(path).append({"step": 123456}),
    ],
    ids=["text", "weights", "a row of metrics"],
)
def test_a_writer_names_its_file(tmp_path, write):
    with pytest.raises(OSError, match="too large") as caught, no_room():
        write(tmp_path / "file")
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(tmp_path / "file"))


def test_the_cache_of_answers_names_its_folder(cache):
    with pytest.raises(OSError, match=str(cache)), no_room():
        AnswerCache("model").put(Request("Hi", 1), Answer("complete", "Hello"))


def test_a_failure_to_read_is_not_blamed_on_the_file_that_is_written(tmp_path):
    with pytest.raises(FileNotFoundError, match="source"), writing(tmp_path / "copy"):
        (tmp_path / "source").read_text()


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        (["score", "a.jsonl"], "standard output: "),
        (["survey", "export", "a.jsonl", "b.jsonl", "--out", "study"], "study/"),
    ],
)
def test_a_command_says_where_in_one_line(tmp_path, monkeypatch, arguments, place):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    for name in "ab":
        rows = [{"reply": f"{name} {n}", "reference": f"so {n}", "context": [f"Hi {n}"]} for n in range(3)]
        write_lines(tmp_path / f"{name}.jsonl", rows)
    with Path(tmp_path, "printed").open("w") as printed:
        done = subprocess.run(
            [sys.executable, "-B", "-m", "pame", *arguments],
            cwd=tmp_path,
            stdout=printed,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=partial(resource.setrlimit, resource.RLIMIT_FSIZE, (50, 50)),
        )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"Error: Cannot write {place}")
