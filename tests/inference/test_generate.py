"""`pame generate` streams, and answers as the API does."""

import gc
import json
import os
import threading
import tracemalloc
from itertools import islice, product

import pytest

from pame import Responder
from pame.inference.generate import generate
from support.files import write_lines
from support.made_up import WORDS
from support.served import said, save_model


@pytest.fixture(scope="module")
def model(base, tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), base)


def test_a_dialogue_repeated_in_a_later_batch_draws_anew_as_in_the_api(pame, model, tmp_path):
    dialogues = [{"turns": said(text)} for text in ("red cat", "we run", "red cat", "red cat", "far")]
    write_lines(file := tmp_path / "asked.jsonl", dialogues)
    printed = pame("generate", model, file, "decode.batch_size=2")
    replies = [reply.text for reply in Responder.load(model).reply_many(dialogues)]
    assert [json.loads(line)["reply"] for line in printed.split("\n")[:-1]] == replies
    assert len(set(replies)) == 5


def test_nothing_is_held_of_the_dialogues_that_were_answered(model, tmp_path, monkeypatch):
    monkeypatch.setattr("pame.inference.generate.answer_trees", lambda _, trees, *__: trees)
    texts = map(" ".join, islice(product(WORDS, repeat=4), 600))
    write_lines(file := tmp_path / "asked.jsonl", [{"turns": said(text)} for text in texts])
    held = []
    for number, _ in enumerate(generate(model, file, ["decode.batch_size=100"])):
        if not number:
            tracemalloc.start()
        elif number in (1, 5):
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 400 * 64  # less than a digest of each would take


def test_a_pipe_is_answered_before_it_ends(model, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    answered, line = threading.Event(), json.dumps({"turns": said("red cat")}) + "\n"

    def write():
        with pipe.open("w") as file:
            print(line, file=file, flush=True)
            file.write(line * answered.wait(120))

    threading.Thread(target=write, daemon=True).start()
    batches = generate(model, pipe, ["decode.batch_size=1"])
    assert len(next(batches)) == 1
    answered.set()
    assert len(list(batches)) == 1


def test_a_file_is_not_held(model, tmp_path):
    write_lines(file := tmp_path / "large.jsonl", [{"turns": said("red cat"), "notes": "x" * 100_000}] * 300)
    next(generate(model, file))  # imports
    tracemalloc.start()
    next(generate(model, file))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < file.stat().st_size / 3


def test_a_mistake_on_the_last_line_comes_before_any_reply(pame, model, tmp_path):
    write_lines(file := tmp_path / "asked.jsonl", [{"turns": said(text)} for text in ("cat", "red " * 400)])
    assert pame("generate", model, file, "decode.batch_size=1", fails=True, output=True) == ""
