"""The LLM client, against a stand-in endpoint that misbehaves."""

import json
import logging
import re
import socket
import sys
import threading
import time

import pytest

from pame.errors import UserError
from pame.llm.cache import AnswerCache
from pame.llm.chat import Answer, Request
from pame.llm.client import OUTAGE, connect
from support.llm_server import Response, completion, error, serving
from support.processes import DEADLINE, wait_until

KEY = "made-up-key-0123456789"


def ask(server, *prompts, key_env=None, **options):
    client = connect("judge", server.url, key_env, **options)
    return client.ask([Request(prompt, 8) for prompt in prompts or ["Hello"]])


def numbered(count):
    return [str(number) for number in range(count)]


def test_text_arrives_unchanged_at_temperature_zero(server):
    text = 'Say {this} and {0},\n"$that" %s [bold]\\ é 🙂'
    server.respond = lambda prompt: prompt
    assert ask(server, text) == [Answer("complete", text)]
    messages = [{"role": "user", "content": text}]
    assert server.bodies == [{"model": "judge", "messages": messages, "temperature": 0, "max_tokens": 8}]


def test_requests_overlap_up_to_the_bound_and_answers_keep_their_order(server):
    three, running, seen = threading.Barrier(3, timeout=DEADLINE), set(), []

    def respond(prompt):
        running.add(prompt)
        three.wait()
        time.sleep(0.02 * (2 - int(prompt) % 3))
        seen.append(len(running))
        running.remove(prompt)
        return prompt

    server.respond = respond
    assert [answer.text for answer in ask(server, *numbered(9), concurrency=3)] == numbered(9)
    assert max(seen) == 3


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (completion(" Fine. \n"), Answer("complete", "Fine.")),
        (completion("I am so", "length"), Answer("cut_off", "I am so")),
        (completion(None, "length"), Answer("cut_off")),
        (completion("Oh \ud83d"), Answer("complete", "Oh \ufffd")),
        (completion(" \n"), Answer("empty")),
        (completion(None), Answer("empty")),
        (completion(None, refusal="I will not."), Answer("refused", "I will not.")),
        (completion("4", "content_filter"), Answer("refused")),
        (error(400, code="content_filter"), Answer("refused")),
    ],
)
def test_each_kind_of_answer_is_marked_and_paid_for_once(server, response, answer):
    server.respond = lambda prompt: response
    assert ask(server, "a", "a") == [answer, answer]
    assert ask(server, "a") == [answer]
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    "response",
    [
        Response(b"<html>Sign in</html>"),
        Response({"choices": []}),
        Response({"choices": [{}]}),
        Response([]),
        completion(4),
        error(400, "The prompt is too long."),
    ],
)
def test_a_failure_spares_the_rest_and_is_asked_for_again(server, response):
    server.respond = lambda prompt: response if prompt == "b" else prompt
    assert [answer.status for answer in ask(server, "a", "b", "c")] == ["complete", "failed", "complete"]
    server.respond = lambda prompt: prompt
    assert [answer.text for answer in ask(server, "a", "b", "c")] == ["a", "b", "c"]
    assert server.prompts[3:] == ["b"]


def test_a_rate_limit_is_waited_out(server, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    server.respond_in_turn(error(429, wait_ms=200), error(503), "Fine")
    assert ask(server) == [Answer("complete", "Fine")]
    assert waits == [0.2, 0.001]


def test_retries_end(server):
    server.respond = lambda prompt: error(429, "Slow down.")
    [answer] = ask(server)
    assert "HTTP 429: Slow down. Lower --concurrency" in answer.problem
    assert len(server.bodies) == 6


def test_a_silent_server_is_tried_again_and_then_given_up(server):
    server.respond = server.hang
    [answer] = ask(server, timeout=0.2, retries=1)
    wait_until(lambda: len(server.bodies) >= 2)
    assert (answer.status, len(server.bodies)) == ("failed", 2)
    assert "--timeout" in answer.problem


def test_a_dropped_connection_is_tried_again(server):
    server.respond_in_turn(None, "Fine")
    assert ask(server) == [Answer("complete", "Fine")]


def test_a_server_that_is_not_running_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        [answer] = connect("judge", url, retries=0).ask([Request("Hello", 8)])
    assert f"Cannot reach {url}" in answer.problem


@pytest.mark.parametrize(("status", "further"), [(500, 0), (400, 1)])
def test_failures_in_a_row_stop_the_sending_but_scattered_ones_do_not(server, status, further):
    server.respond_in_turn(*[error(status), "Fine"] * OUTAGE, *[error(status, "No credit.")] * 2 * OUTAGE)
    answers = ask(server, *numbered(4 * OUTAGE), concurrency=1, retries=0)
    assert len(server.bodies) == 3 * OUTAGE + further
    assert [answer.problem.startswith("Not sent") for answer in answers].count(True) == OUTAGE
    assert "No credit" in answers[-1].problem


def test_a_run_of_bad_prompts_does_not_bar_those_after_it(server):
    server.respond = lambda prompt: error(400, "Too long.") if prompt.isdigit() else "Fine"
    assert ask(server, *numbered(2 * OUTAGE), "short", concurrency=1)[-1] == Answer("complete", "Fine")


@pytest.mark.parametrize(
    ("rejected", "status"), [(["temperature"], 400), (["seed"], 422), (["seed", "temperature"], 400)]
)
def test_a_setting_that_is_rejected_is_left_out_and_named_also_from_the_cache(
    server, caplog, rejected, status
):
    server.reject(*rejected, status=status)
    for _ in range(2):
        caplog.clear()
        answers = connect("m", server.url, concurrency=1).ask([Request("a", 8, 0.7, n) for n in range(3)])
        assert answers == [Answer("complete", "3", left_out=tuple(rejected))] * 3
        assert re.findall(r"takes no `(\w+)`", caplog.text) == rejected
    assert len(server.bodies) == 3 + len(rejected)
    assert server.bodies[-1].keys() == {"model", "messages", "max_tokens", "seed", "temperature"} - {
        *rejected
    }


def test_a_complaint_that_quotes_a_prompt_costs_later_requests_no_setting(server):
    server.respond = lambda prompt: error(400, f"Cannot take: {prompt}") if " " in prompt else "Fine"
    answers = ask(server, "my temperature", "b", concurrency=1)
    assert (answers[0].status, answers[1]) == ("failed", Answer("complete", "Fine"))
    assert server.bodies[-1]["temperature"] == 0


@pytest.mark.parametrize(
    ("text", "rest"),
    [
        ("Hm, 2?\nNo.\n</think>\n\n4", "4"),
        ("<think>Hm.</think>4 </think>", "4 </think>"),
        ("<think>Hm.", ""),
        ("Write <think> and </think>.", "Write <think> and </think>."),
    ],
)
def test_reasoning_is_stripped_with_or_without_its_opening_tag(text, rest):
    assert Answer("complete", text).without_thoughts == rest


def test_a_model_that_wants_the_newer_limit_gets_it(server):
    server.respond_in_turn(error(400, "Use 'max_completion_tokens' instead."), "One", "Two")
    assert [answer.text for answer in ask(server, "a", "b", concurrency=1)] == ["One", "Two"]
    limits = [(body.get("max_tokens"), body.get("max_completion_tokens")) for body in server.bodies]
    assert limits == [(8, None), (None, 8), (None, 8)]


def test_the_cache_tells_apart_servers_models_limits_and_samples(server):
    samples = [Request("a", 8, 0.7, seed) for seed in (0, 1)]
    for _ in range(2):
        connect("one", server.url, concurrency=1).ask([Request("a", 8), Request("a", 9), *samples])
        connect("two", server.url).ask([Request("a", 8)])
    assert [body.get("seed") for body in server.bodies] == [None, None, 0, 1, None]
    with serving() as another:
        connect("two", another.url).ask([Request("a", 8)])
        assert len(another.bodies) == 1


def test_earlier_turns_are_sent_as_messages_and_told_apart_by_the_cache(server):
    histories = [(), (("a", "b"),), (("a", "c"),), ()]
    for history in histories:
        connect("one", server.url).ask([Request("d", 8, history=history)])
    assert len(server.bodies) == 3
    turns = [(each["role"], each["content"]) for each in server.bodies[1]["messages"]]
    assert turns == [("user", "a"), ("assistant", "b"), ("user", "d")]


def test_an_answer_is_found_under_its_released_name():
    answers = AnswerCache("model")
    entry = answers.folder / "fb/f45a2af804c96679deddfc5565270b7178ea14c9e14c14d906e7a8da05543b.json"
    entry.parent.mkdir()
    entry.write_text('{"format": 1, "status": "complete", "text": "Hi"}')
    assert answers.get(Request("Hello", 8)) == Answer("complete", "Hi")


@pytest.mark.parametrize("content", ['{"format": 1, "sta', '{"format": 2, "status": "empty", "text": ""}'])
def test_a_torn_or_newer_cache_entry_is_asked_for_again(server, cache, content):
    ask(server)
    [entry] = cache.rglob("*.json")
    assert json.loads(entry.read_text()) == {"format": 1, "status": "complete", "text": "3"}
    entry.write_text(content)
    assert ask(server) == [Answer("complete", "3")]
    assert len(server.bodies) == 2


def test_only_the_named_key_is_sent_and_only_to_the_named_server(server, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer ambient\nX-Key: ambient")
    monkeypatch.setenv("MY_KEY", KEY + "\n")
    with serving() as another:
        monkeypatch.setenv("OPENAI_BASE_URL", another.url)
        ask(server, "a")
        ask(server, "b", key_env="MY_KEY")
        server.respond = lambda prompt: Response({}, 307, {"Location": f"{another.url}/chat/completions"})
        with pytest.raises(UserError, match="HTTP 307"):
            ask(server, "c", key_env="MY_KEY")
        assert another.bodies == []
    assert [headers.get("authorization") for headers in server.headers[:2]] == [None, f"Bearer {KEY}"]
    assert "ambient" not in str(server.headers)


def test_a_wrong_key_stops_at_once(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    server.respond = lambda prompt: error(401, f"Wrong key: {KEY[:12]}...")
    with pytest.raises(UserError, match="Check the key in MY_KEY") as raised:
        ask(server, *numbered(50), key_env="MY_KEY", concurrency=2)
    assert KEY[:12] not in str(raised.value)
    assert len(server.bodies) <= 2
    with pytest.raises(UserError, match=r"No key was sent.*--key-env"):
        ask(server)


def test_a_key_that_the_server_repeats_is_neither_logged_nor_stored(server, monkeypatch, caplog, cache):
    monkeypatch.setenv("MY_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    server.respond_in_turn(KEY, completion(None, refusal=KEY), error(400, KEY), Response(KEY.encode()))
    answers = ask(server, *numbered(4), key_env="MY_KEY", concurrency=1)
    assert str(answers).count("[key]") == 4
    assert KEY not in caplog.text + str(answers) + str([file.read_text() for file in cache.rglob("*.json")])


@pytest.mark.parametrize(
    ("url", "key_env", "message"),
    [
        ("127.0.0.1:8080", None, "not a web address"),
        ("", None, "not a web address"),
        ("http://127.0.0.1:port/v1", None, "not a web address"),
        (f"http://me:{KEY}@127.0.0.1/v1", None, "password or a query"),
        (f"http://127.0.0.1/v1?key={KEY}", None, "password or a query"),
        ("http://127.0.0.1/v1", KEY, "unset or empty"),
        ("http://127.0.0.1/v1", "TWO_LINES", "TWO_LINES has a line break"),
        (None, "MY_KEY", "--base-url"),
    ],
)
def test_mistakes_are_explained_without_the_secret(url, key_env, message, monkeypatch):
    monkeypatch.setenv("TWO_LINES", f"{KEY}\nmore")
    with pytest.raises(UserError, match=message) as raised:
        connect("judge", url, key_env)
    assert KEY not in str(raised.value)


def test_a_wrong_path_suggests_the_usual_one(server):
    with pytest.raises(UserError, match=r"HTTP 404.*/v1"):
        connect("judge", server.url.removesuffix("/v1")).ask([Request("Hello", 8)])


def test_the_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    monkeypatch.delitem(sys.modules, "pame.llm.endpoint")
    with pytest.raises(UserError, match=r"pip install '.\[llm\]'"):
        ask(server)
