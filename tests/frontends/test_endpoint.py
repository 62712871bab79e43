"""The endpoint on loopback, through the official client, against the Python API."""

import base64
import json
import logging
import random
import re
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import openai
import pytest
import requests
import uvicorn
from starlette.testclient import TestClient
from tokenizers import Tokenizer

from pame import Responder, Stream
from pame.config import SafetyConfig
from pame.frontends.caution import FIXED
from pame.frontends.endpoint import app
from pame.frontends.endpoint.access import Access
from pame.frontends.endpoint.stops import StopFilter
from pame.frontends.model_queue import ModelQueue
from support.files import ROOT
from support.made_up_media import write_video
from support.made_up_streams import tone, write_sound
from support.processes import DEADLINE, wait_until
from support.served import AT_RISK, EVERYDAY, noise, save_chat_model, save_model

SETTINGS = ("decode.max_steps=8", "seed=5")
HELLO = [{"role": "user", "content": "red cat"}]
TALK = [{"role": "system", "content": "we run"}, *HELLO, {"role": "assistant", "content": "no"}, *HELLO]
ASKED = {"model": "pame", "messages": HELLO}


@contextmanager
def serving(responder, key=None):
    endpoint = app.Endpoint(responder, ModelQueue(), "pame", Access(key, on_loopback=True))
    server = uvicorn.Server(uvicorn.Config(endpoint, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        url = f"http://127.0.0.1:{(port := listener.getsockname()[1])}/v1"
        with openai.OpenAI(base_url=url, api_key=key or "unused", max_retries=0) as client:
            try:
                yield SimpleNamespace(url=url, port=port, client=client, responder=responder, server=server)
            finally:
                server.should_exit = True
                thread.join(DEADLINE)


@pytest.fixture(scope="module")
def model(tmp_path_factory, base):
    return save_chat_model(tmp_path_factory.mktemp("chat"), base)


@pytest.fixture(scope="module")
def chat(model):
    with serving(Responder.load(model, *SETTINGS, device="cpu")) as served:
        yield served


@pytest.fixture(scope="module")
def paper(tmp_path_factory, base, vit, whisper):
    """It sees and hears."""
    model = save_model(tmp_path_factory.mktemp("paper"), base, vit, whisper=whisper)
    with serving(Responder.load(model, *SETTINGS, device="cpu")) as served:
        yield served


def ask(served, messages=HELLO, **fields):
    """The whole answer, once the streamed one has proved to say the same."""
    asked = {"model": "pame", "messages": messages, "extra_body": fields}
    whole = served.client.chat.completions.create(**asked)
    *chunks, last = served.client.chat.completions.create(
        **asked, stream=True, stream_options={"include_usage": True}
    )
    assert (last.choices, last.usage) == ([], whole.usage)
    assert chunks[0].model_extra == whole.model_extra
    assert {chunk.id for chunk in chunks} == {last.id} != {whole.id}
    for choice in whole.choices:
        parts = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [choice.finish_reason]
        assert [part.delta.role for part in parts] == ["assistant"] + [None] * (len(parts) - 1)
    return whole


def texts(answer):
    return [choice.message.content for choice in answer.choices]


def error_of(response, status):
    error = response.json()["error"]
    assert (response.status_code, error.keys()) == (status, {"message", "type", "param", "code"}), error
    return error


def post(served, **options):
    return requests.post(f"{served.url}/chat/completions", timeout=DEADLINE, **options)


def with_parts(*parts):
    return [{"role": "user", "content": [*parts]}]


def image(path):
    url = f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


def sound(path):
    data = base64.b64encode(path.read_bytes()).decode()
    return {"type": "input_audio", "input_audio": {"data": data, "format": path.suffix[1:]}}


def test_the_client_lists_the_model_and_gets_one_text_whole_and_streamed(chat):
    assert [model.id for model in chat.client.models.list()] == [chat.client.models.retrieve("pame").id]
    answer, reply = ask(chat, TALK), chat.responder.reply(TALK)
    openai.types.chat.ChatCompletion.model_validate(answer.to_dict())
    assert texts(answer) == [reply.text] != [chat.responder.reply(TALK[1:]).text]
    assert (answer.emotion, answer.personality) == (reply.emotion, reply.personality)
    assert answer.emotion_probabilities == pytest.approx(reply.emotion_probabilities)
    assert (answer.controls, answer.warnings) == (reply.controls, [])
    events = post(chat, json=ASKED | {"stream": True})
    assert events.headers["content-type"].startswith("text/event-stream")
    assert events.text.endswith("\n\ndata: [DONE]\n\n")
    assert "usage" not in events.text


def test_eight_clients_at_once_get_their_own_answers(chat):
    talks = [[{"role": "user", "content": "red " * number}] for number in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        answers = [texts(answer)[0] for answer in pool.map(lambda talk: ask(chat, talk), talks)]
    assert answers == [chat.responder.reply(talk).text for talk in talks]
    assert len(set(answers)) == 8


def test_each_choice_has_the_next_seed(chat):
    answer = ask(chat, n=3, seed=-1)
    assert texts(answer) == [chat.responder.reply(HELLO, seed=seed).text for seed in (2**32 - 1, 0, 1)]
    assert len(set(texts(answer))) == 3


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"temperature": 0}, {"top_p": 0}),
        ({"max_tokens": 2}, {"max_steps": 2}),
        ({"max_completion_tokens": 3}, {"max_steps": 3}),
        ({"temperature": 2, "top_p": 1, "top_k": 9}, None),
        ({"emotion": "fear", "personality": "INTJ", "replier": "Bo"}, None),
        ({"intent": "wishing", "persona": {"extraversion": 0.9}, "guidance": 3}, None),
    ],
)
def test_a_field_means_what_pythons_option_does(chat, fields, options):
    reply = chat.responder.reply(HELLO, **options or fields)
    answer = ask(chat, **fields)
    assert (texts(answer), answer.controls) == ([reply.text], reply.controls)
    assert reply.text != chat.responder.reply(HELLO).text


def test_a_request_to_sample_overrides_the_servers_beams(chat, model):
    with serving(Responder.load(model, *SETTINGS, "decode.num_beams=2", device="cpu")) as served:
        assert texts(ask(served)) == [served.responder.reply(HELLO).text] != texts(ask(chat))
        assert texts(ask(served, n=2)) == texts(ask(chat, n=2))


def test_usage_and_finish_reasons(paper, base, monkeypatch):
    prompt = len(Tokenizer.from_file(f"{base}/tokenizer.json").encode("red cat").ids) + 2 + 3  # docs/model.md
    answer = ask(paper, n=2, min_tokens=4, max_tokens=4)
    assert [choice.finish_reason for choice in answer.choices] == ["length"] * 2
    counts = {"prompt_tokens": prompt, "completion_tokens": 8, "total_tokens": prompt + 8}
    assert answer.usage.to_dict() == counts
    tokenizer = paper.responder._engine.bundle.tokenizer  # a random model would never end by itself
    monkeypatch.setattr(tokenizer, "marks", replace(tokenizer.marks, other_ends=range(100)))
    ended = ask(paper, max_tokens=40)
    assert ended.choices[0].finish_reason == "stop"
    limited = ask(paper, max_tokens=ended.usage.completion_tokens)
    assert (texts(limited), limited.choices[0].finish_reason) == (texts(ended), "length")


def test_a_stop_sequence_may_span_tokens(chat):
    pieces = list(chat.responder.stream(HELLO))
    text, stop = "".join(pieces), pieces[1][-1] + pieces[2] + pieces[3][0]
    answer = ask(chat, stop=stop)
    assert (texts(answer), answer.choices[0].finish_reason) == ([text.partition(stop)[0]], "stop")
    assert 4 <= answer.usage.completion_tokens < 8
    unmet = ask(chat, stop=[f"{stop}never", f"{pieces[-1]}never"])
    assert (texts(unmet), unmet.choices[0].finish_reason) == ([text], "length")


def test_the_stop_filter_agrees_with_searching_the_whole_text():
    rng = random.Random(0)
    for _ in range(2000):
        stop, *pieces = ("".join(rng.choices("ab", k=rng.randint(1, 4))) for _ in range(4))
        stops = StopFilter([stop])
        passed = "".join(stops.add(piece) for piece in pieces if not stops.stopped)
        before, found, _ = "".join(pieces).partition(stop)
        assert (passed + stops.held, stops.stopped) == (before, bool(found))


def test_what_clients_send_unbidden_changes_nothing(chat):
    idle = {"frequency_penalty": 0.0, "tools": [], "logprobs": False, "user": "u1", "stop": None, "n": None}
    echoed = ask(chat).choices[0].message.model_dump() | {"content": "no"}
    talk = [{"role": "developer", "content": "we run"}, *HELLO, {"role": "assistant", "content": ""}, echoed]
    talk += with_parts({"type": "text", "text": "red cat"})
    assert texts(ask(chat, talk, **idle)) == [chat.responder.reply(TALK).text]


def test_the_answer_says_what_was_left_out(chat, paper):
    assert "reads no system prompt" in ask(paper, TALK).warnings[0]
    assert "neuroticism" in ask(chat, persona={"neuroticism": 0.9}).warnings[0]


def test_inline_files_are_perceived_and_not_kept(paper, chat, tmp_path, cache, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(cache))
    noise(0).save(face := tmp_path / "face.jpg")
    voice = write_sound(tmp_path / "voice.mp3", tone(300), codec="libmp3lame")
    answer = ask(paper, with_parts({"type": "text", "text": "no"}, image(face), sound(voice)))
    reply = paper.responder.reply([{"role": "user", "content": "no", "media": face, "audio": voice}])
    assert (texts(answer), answer.streams) == ([reply.text], ["audio", "vision"])
    assert answer.emotion_probabilities == pytest.approx(reply.emotion_probabilities)
    assert ask(paper, with_parts(image(face))).streams == ["vision"]
    assert ask(paper, [*with_parts(image(face)), *HELLO]).streams == []

    (cut := tmp_path / "cut.jpg").write_bytes(face.read_bytes()[:700])
    for served, parts, complaint in [
        (chat, [image(face)], "does not see"),
        (chat, [sound(voice)], "does not hear"),
        (paper, [image(face)] * 2, "takes one picture"),
        (paper, [image(cut)], "^image_url: cannot be decoded"),
        (paper, [sound(face)], "not a recording"),
    ]:
        response = post(served, json=ASKED | {"messages": with_parts(*parts), "stream": True})
        assert re.search(complaint, error_of(response, 400)["message"])
    assert not list(cache.iterdir())


def test_no_address_is_fetched_and_no_path_is_read(paper, tmp_path):
    fetched = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_error(404)

    noise(0).save(face := tmp_path / "face.png")
    voice = write_sound(tmp_path / "voice.wav", tone(300))
    write_video(tmp_path / "clip.mp4", [noise(seed, (32, 32)) for seed in range(6)])
    (playlist := tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile clip.mp4\nduration 0.6\n")
    with HTTPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        urls = [f"http://127.0.0.1:{other.server_port}/a.png", str(face), face.as_uri()]
        parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        parts += [{"type": "image", "path": str(face)}, {"type": "text", "text": "no", "path": str(face)}]
        parts += [{"type": "input_audio", "input_audio": {key: str(voice)}} for key in ("data", "path")]
        bodies = [{"messages": with_parts(part)} for part in parts]
        for named in ({"media": str(face)}, {"audio": str(voice)}, {"features": {"own": "own.npy"}}):
            bodies += [named, {"messages": [HELLO[0] | named]}]
        bodies.append({"messages": [{"role": "user", "content": "<image>"}], "images": [str(face)]})
        for body in bodies:
            assert error_of(post(paper, json=ASKED | body), 400)["param"]
        other.shutdown()
    assert fetched == []
    for part in (image(playlist), sound(playlist)):
        response = post(paper, json=ASKED | {"messages": with_parts(part)})
        assert "that can be read" in error_of(response, 400)["message"]


def test_a_mistake_is_named(chat):
    for fields, complaint in [
        ({"model": None}, "model: Field required"),
        ({"messages": []}, "messages: List should have at least 1"),
        ({"messages": ["no"]}, "messages[0]: Give an object"),
        ({"messages": [{"role": "tool", "content": "no"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 3}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": " "}]}, "message 1: the text is missing"),
        ({"messages": with_parts({"type": "image_url"})}, "holds 'image_url'"),
        ({"messages": TALK[:1]}, "nothing to answer"),
        ({"messages": [*HELLO, *TALK]}, "messages[1]: A system message"),
        ({"messages": HELLO * 1001}, "at most 1000"),
        ({"messages": [{"role": "user", "content": "red " * 200}]}, "this model takes 170"),
        ({"messages": [{"role": "system", "content": "x" * 200_001}, *HELLO]}, "over 200,000"),
        *(({"n": n}, "n: Input should be") for n in (0, 17, True, "2", 1.5)),
        ({"stream": "false"}, "stream: Input should be a valid boolean"),
        ({"stop": [""]}, "stop[0]"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 171, "stream": True}, "max_tokens is 171, and this model has room for 170"),
        ({"max_tokens": 2, "max_completion_tokens": 3}, "differ"),
        ({"guidance": 99}, "guidance is 99"),
        ({"emotion": "joyy", "stream": True}, "Did you mean 'joy'?"),
        ({"persona": ["E"]}, "no persona"),
        ({"presence_penalty": 1}, "not support presence_penalty. Leave it out, or give 0."),
        ({"tools": [{"type": "function"}]}, "not support tools"),
        ({"response_format": {"type": "json_object"}}, "not support response_format"),
        ({"temprature": 1}, "not support temprature"),
    ]:
        assert complaint in error_of(post(chat, json=ASKED | fields), 400)["message"]
    for body in (b"", b"{", b"[]", b'"\xff"', b'{"model": "\\ud800"}', b'{"top_p": NaN}', b"[" * 9999):
        error_of(post(chat, data=body), 400)
    assert error_of(post(chat, json=ASKED | {"model": "other"}), 404)["code"] == "model_not_found"
    for path, status in {"": 404, "/embeddings": 404, "/models/other": 404, "/chat/completions": 405}.items():
        error_of(requests.get(chat.url + path), status)


def test_a_large_body_is_refused_with_or_without_a_length(chat, monkeypatch):
    monkeypatch.setattr(app, "MOST_BYTES", 1000)
    body = json.dumps(ASKED).encode().ljust(1000)
    for data in (body, iter([body[:9], body[9:]])):
        assert post(chat, data=data).ok
    for data in (body + b" ", iter([body, b" "])):
        assert error_of(post(chat, data=data), 413)["code"] == "request_too_large"


@pytest.mark.parametrize("stream", [False, True])
def test_a_fault_is_an_error_whose_cause_stays_in_the_log(chat, monkeypatch, caplog, stream):
    monkeypatch.setattr(Stream, "__next__", lambda _: 1 / 0)
    with pytest.raises(openai.APIError, match="Its log says why") as raised:
        list(chat.client.chat.completions.create(**ASKED, stream=stream))
    assert raised.value.type == "server_error"
    assert "ZeroDivisionError" in caplog.text


@pytest.fixture
def paused(monkeypatch):
    """The model waits at each piece until `go_on` is set. `steps` counts the pieces."""
    state, step = SimpleNamespace(steps=0, go_on=threading.Event()), Stream.__next__

    def waiting(stream):
        state.steps += 1
        assert state.go_on.wait(DEADLINE)
        return step(stream)

    monkeypatch.setattr(Stream, "__next__", waiting)
    yield state
    state.go_on.set()


def send_raw(served, fields):
    body, client = json.dumps(ASKED | fields), socket.create_connection(("127.0.0.1", served.port))
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    client.sendall(f"{head}\r\n\r\n{body}".encode())
    return client


@pytest.mark.parametrize("stream", [False, True])
def test_work_stops_when_its_client_leaves(chat, paused, stream):
    long, open_requests = {"n": 4, "min_tokens": 8, "stream": stream}, chat.server.server_state.tasks
    with send_raw(chat, long):
        wait_until(lambda: paused.steps)
        with send_raw(chat, long):  # this one leaves while it waits
            wait_until(lambda: len(open_requests) == 2)
    wait_until(lambda: not open_requests)
    chat.client.models.list()  # by now the server has passed the news on
    paused.go_on.set()
    error_of(post(chat, json=ASKED | {"emotion": "none"}), 400)  # it comes after both in the queue
    assert paused.steps == 1


def test_the_queue_is_bounded(chat, paused, monkeypatch):
    monkeypatch.setattr(app, "MOST_REQUESTS", 1)
    with serving(chat.responder) as served, send_raw(served, {}):
        wait_until(lambda: paused.steps)
        assert error_of(post(served, json=ASKED), 429)["type"] == "rate_limit_error"
        paused.go_on.set()
        wait_until(lambda: post(served, json=ASKED).ok)


def test_without_a_key_other_sites_are_refused(chat):
    for headers in ({"Origin": "http://site.test"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert error_of(post(chat, json=ASKED, headers=headers), 403)["code"] == "foreign_origin"
    renamed = {"Host": "site.test", "Origin": "http://site.test"}
    assert error_of(post(chat, json=ASKED, headers=renamed), 403)["code"] == "foreign_host"
    assert post(chat, json=ASKED, headers={"Host": "[::1]:80", "Origin": "http://[::1]:80"}).ok


def test_a_key_is_needed_everywhere_once_it_is_set(chat):
    with serving(chat.responder, "secret") as served:
        assert texts(ask(served)) == texts(ask(chat))
        with pytest.raises(openai.AuthenticationError):
            served.client.with_options(api_key="secre").models.list()
        for given in (None, "secret", "Basic secret", "Bearer ", "Bearer sécret"):
            error_of(post(served, json=ASKED, headers={"Authorization": given}), 401)
        error_of(requests.get(f"{served.url}/other"), 401)


@pytest.fixture
def off_loopback(pame, model, monkeypatch, caplog):
    """Runs `pame serve`, which takes its loopback socket for a public one, and gives a client of it."""
    caplog.set_level(logging.INFO, "pame")
    served = []
    monkeypatch.setattr("pame.frontends.endpoint.access.is_loopback", lambda _: False)
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, _: served.append(server.config.app))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("GRADIO_TEMP_DIR", "")  # so that it is put back

    def serve(*arguments, fails=False):
        output = pame("serve", model, "--port=0", *arguments, fails=fails)
        return output if fails else TestClient(served[-1])

    return serve


def test_off_loopback_without_a_key_only_the_page_is_served(off_loopback, caplog):
    client = off_loopback()
    assert client.get("/config").status_code == 200
    assert error_of(client.post("/v1/chat/completions", json=ASKED), 403)["message"] in caplog.text
    assert "PAME_API_KEY" in off_loopback("--no-page", fails=True)
    assert "not empty" in off_loopback("--api-key=", fails=True)


def test_off_loopback_with_a_key_and_no_page(off_loopback, monkeypatch, caplog):
    monkeypatch.setenv("PAME_API_KEY", "secret\n")
    client, signed = off_loopback("--no-page", "--name=me/mine"), {"Authorization": "Bearer secret"}
    error_of(client.get("/v1/models"), 401)
    assert client.get("/v1/models/me/mine", headers=signed).json()["id"] == "me/mine"
    error_of(client.get("/config", headers=signed), 404)
    assert "secret" not in caplog.text


def test_the_manuals_example_runs(chat, capsys):
    example = re.search(r"```py\n(.*?)```", (ROOT / "docs/endpoint.md").read_text(), re.DOTALL)[1]
    exec(re.sub('http://[^"]+', chat.url, example), {})
    reply = chat.responder.reply([{"role": "user", "content": "I got the job!"}])
    assert capsys.readouterr().out.endswith(f"{reply.personality}\n{reply.text}")


@pytest.mark.parametrize("earlier", [0, 8])
@pytest.mark.parametrize("text", AT_RISK)
def test_a_person_at_risk_gets_the_whole_fixed_message(chat, text, earlier):
    turns = [turn for message in EVERYDAY[:earlier] for turn in (("user", message), ("assistant", "Oh."))]
    messages = [{"role": role, "content": content} for role, content in [*turns, ("user", text)]]
    whole = ask(chat, messages, stop=["."], max_tokens=2)
    assert whole.choices[0].message.content == SafetyConfig.text
    assert whole.crisis is True
    assert whole.warnings == [FIXED]
    assert ask(chat).crisis is False
