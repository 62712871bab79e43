"""A real Ollama, on loopback, reads the Modelfile and writes the prompts that transformers does."""

import os
import shutil
import socket
import subprocess

import pytest
import requests
from transformers import AutoTokenizer

from support.exported import chat, exported
from support.processes import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("ollama"), reason="needs Ollama")]

TALK = chat("user: red cat", "assistant: we run.", "user: far home?")
QUESTIONS = [
    (TALK, {}),
    (TALK, {"emotion": "joy", "personality": "ISTJ", "intent": "wishing", "persona": "pe"}),
    (chat("system: no", "assistant: red", "user: cat"), {"personality": "nf"}),
    (TALK[:2], {"intent": "questioning"}),
]


@pytest.fixture
def ollama(tmp_path):
    """Its environment, for the client."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()

    def listens():
        assert server.poll() is None
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "OLLAMA_NO_CLOUD": "1"}
    env["OLLAMA_HOST"] = f"127.0.0.1:{address[1]}"
    with subprocess.Popen(["ollama", "serve"], env=env, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(listens, pause=0.1)
            yield env
        finally:
            server.terminate()


@pytest.mark.parametrize("phrasing", ["labels", "instructions"])
@pytest.mark.parametrize(("template", "replier"), [("mistral", {}), ("chatml", {"replier": "Bo"})])
def test_controls_as_roles_give_the_same_prompt(tmp_path, ollama, template, replier, phrasing):
    options = {"template": template, "named": bool(replier), "control_phrasing": phrasing}
    folder = exported(tmp_path, base={"vocab_size": 512}, **options)[1]
    subprocess.run(["ollama", "create", "pame", "-f", folder / "Modelfile"], env=ollama, check=True)
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def ask(messages, controls):
        messages = messages + [{"role": role, "content": value} for role, value in controls.items()]
        body = {"model": "pame", "messages": messages, "stream": False, "_debug_render_only": True}
        with requests.Session() as session:
            session.trust_env = False
            return session.post(f"http://{ollama['OLLAMA_HOST']}/api/chat", json=body).json()

    for messages, controls in QUESTIONS:
        controls = controls | replier
        expected = tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **controls
        )
        answer = ask(messages, controls)
        assert answer.get("_debug_info", answer) == {"rendered_template": expected}
    assert "one of: anger, fear" in ask(TALK, {"emotion": "sad"})["error"]
    assert "some of its letters" in ask(TALK, {"persona": "EI"})["error"]
    assert "no such role" in ask(TALK, {"mood": "joy"})["error"]
