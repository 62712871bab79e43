"""`make test-slow`: a real chat model, in this process and behind `transformers serve`."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from pame.llm.chat import Request
from pame.llm.client import connect

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SERVE = "from transformers.cli.transformers import app; app()"  # its own entry point looks for updates


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The model's name at the server, and the server's address."""
    for name in ("accelerate", "fastapi", "uvicorn"):
        pytest.importorskip(name, reason="the server needs: pip install accelerate fastapi uvicorn")
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    log = tmp_path_factory.mktemp("server") / "log"
    with log.open("w") as file:
        command = [sys.executable, "-c", SERVE, "serve", folder, *options]
        server = subprocess.Popen(
            command,
            stdout=file,
            stderr=file,
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 180
        while not listening(port):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield folder, f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # the model runs in a child
        server.wait()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("where", ["here", "served"])
def test_a_real_model_answers_and_is_cut_off(where, request):
    client = connect(MODEL) if where == "here" else connect(*request.getfixturevalue("served"))
    question = "What is the capital of France?"
    whole, part = client.ask([Request(question, 40), Request(question, 3)])
    assert (whole.status, part.status) == ("complete", "cut_off")
    assert "Paris" in whole.text
    assert part.text
    assert whole.text.startswith(part.text)


def test_the_server_and_this_process_judge_alike(pame, served):
    Path("a.csv").write_text(
        "context,reply\nMy dog died last night.,I am so sorry. How are you holding up?\n"
    )
    arguments = ("judge", "a.csv", "--max-tokens", 6, "--json")
    here = json.loads(pame(*arguments, "--model", MODEL))
    there = json.loads(pame(*arguments, "--model", served[0], "--base-url", served[1]))
    assert here["judgements"] == there["judgements"]
    assert [bool(judgement["readings"][0]["answer"]) for judgement in here["judgements"]] == [True] * 3
