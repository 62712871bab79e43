"""`pame serve`, as a process on loopback, through Gradio's client and a real browser."""

import html
import os
import re
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
import requests
from gradio_client import Client, handle_file
from playwright.sync_api import expect, sync_playwright

from pame import Reply, Responder, UserError
from pame.frontends.web import handlers, uploads, views
from support import made_up_raters, processes
from support.llm_server import serving
from support.made_up_media import write_video
from support.made_up_streams import tone, write_sound
from support.served import MARKUP, noise, predictable, said, save_chat_model, save_model

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def model(tmp_path_factory, base, vit, whisper):
    return save_model(tmp_path_factory.mktemp("model"), base, vit, whisper=whisper)


@pytest.fixture(scope="module")
def responder(model):
    return Responder.load(model, "decode.max_steps=6", device="cpu")


@pytest.fixture(scope="module")
def chat_model():
    with serving() as endpoint:
        endpoint.respond = lambda prompt: (
            "Sadly, " + prompt.rpartition("Input: ")[2].partition("\n")[0].replace("5", "6")
        )
        yield endpoint


@pytest.fixture(scope="module")
def server(model, raters, chat_model, tmp_path_factory):
    """Its address. At the end, SIGTERM has to stop it cleanly and leave no upload."""
    folder = tmp_path_factory.mktemp("server")
    (folder / "secret.txt").write_text("secret")
    environment = {"GRADIO_SHARE": "True", "GRADIO_ALLOWED_PATHS": str(folder), "GRADIO_SERVER_NAME": "::1"}
    arguments = ["serve", model, "--port=0", "--device=cpu", "decode.max_steps=6"]
    arguments += ["--base-url", chat_model.url, *made_up_raters.options(raters)]
    environment["PAME_CACHE"] = str(folder / "cache")
    command = processes.Command(arguments, folder, environment, predictable)
    try:
        command.wait_until(lambda: "http://" in command.output, pause=0.1)
        command.address, command.folder = re.search(r"http://\S+", command.output)[0], folder
        uploaded = Path(upload(command, "a.png", b"mine"))
        yield command
        command.send(signal.SIGTERM)
        command.succeed()
        assert "Traceback" not in command.output
        assert not uploaded.exists()
    finally:
        command.kill()


@pytest.fixture(scope="module")
def steerable(base, tmp_path_factory):
    """The server of a model that takes every control, and that model."""
    folder, settings = tmp_path_factory.mktemp("steerable"), ["decode.min_steps=6", "decode.max_steps=6"]
    model = save_chat_model(folder / "model", base)
    command = processes.Command(["serve", model, "--port=0", "--device=cpu", *settings], folder)
    try:
        command.wait_until(lambda: "http://" in command.output, pause=0.1)
        yield re.search(r"http://\S+", command.output)[0], Responder.load(model, *settings, device="cpu")
    finally:
        command.kill()


def upload(server, name, content):
    return requests.post(f"{server.address}/gradio_api/upload", files={"files": (name, content)}).json()[0]


def visitor(server):
    return Client(server.address, verbose=False, analytics_enabled=False)


def send(client, text, *files):
    """The bubbles of the transcript, and the notice."""
    job = client.submit({"text": text, "files": [*map(handle_file, files)]}, "Guess it", api_name="/send")
    job.result()
    transcript, notice = job.outputs()[-1][1], job.outputs()[0][3]
    bubbles = re.findall("<bdi>(.*?)</bdi>", str(transcript), re.DOTALL)
    return [*map(html.unescape, bubbles)], html.unescape(notice)


@pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH")
def test_in_a_browser(server, responder, tmp_path):
    noise(0).save(picture := tmp_path / "face.png")
    conversation, asked = responder.conversation(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER, args=QUIET).new_page()
        expect.set_options(timeout=60_000)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(server.address)
        expect(page.locator("#caution")).to_contain_text("no source of care or advice")
        box, replies = page.locator("#message textarea"), page.locator("#transcript .reply")

        with page.expect_response("**/upload?*"):
            page.locator("#message input[type=file]").set_input_files(picture)
        expect(page.locator("#message img")).to_be_visible()
        box.fill("red cat")
        box.press("Enter")
        first = conversation.say("red cat", picture)
        expect(replies).to_have_js_property("textContent", first.text)
        expect(page.locator("#transcript img")).to_have_js_property("naturalWidth", 40)
        expect(page.locator(".emotions")).to_contain_text(f"Emotion: {first.emotion}")
        expect(page.locator(".emotions")).to_contain_text("and the picture")
        expect(page.locator(".axes .bar")).to_have_count(4)
        expect(page.locator(".controls bdi")).to_have_text([first.emotion, first.personality, "PAME"])
        expect(page.get_by_label("Who replies")).to_be_visible()
        for label in ("The reply's intent", "The reply's persona"):
            expect(page.get_by_label(label)).to_be_hidden()

        page.get_by_role("tab", name="Compare types").click()
        page.get_by_role("button", name="Compare", exact=True).click()
        for number, type_ in enumerate(["ENFP", "ISTJ", "ESTP", "INFJ"]):
            expected = responder.reply(conversation.turns[:1], personality=type_).text
            expect(page.locator(".card .reply").nth(number)).to_have_js_property("textContent", expected)

        page.get_by_role("tab", name="Chat").click()
        box.fill(MARKUP)
        box.press("Enter")
        expect(replies.last).to_have_text(MARKUP)
        expect(page.locator("#transcript .message").last).to_have_text(MARKUP)
        assert page.locator("#transcript bdi *").count() == 0

        page.get_by_role("button", name="New conversation").click()
        expect(replies).to_have_count(0)

        for text in ("we run", "far home"):  # the second without waiting for the first's reply
            box.fill(text)
            box.press("Enter")
            expect(box).to_have_value("")
        box.fill("pink")
        expect(page.locator("#transcript .message")).to_have_text(["we run", "far home"])
        expect(box).to_have_value("pink")

        page.get_by_role("tab", name="Rewrite").click()
        for text, shown in ((MARKUP, f"Sadly, {MARKUP}"), ("Take 5 mg.", "Take 5 mg.")):
            page.locator("#sentence textarea, #sentence input").fill(text)
            page.get_by_role("button", name="Rewrite", exact=True).click()
            expect(page.locator("#rewritten .reply")).to_have_text(shown)
        expect(page.locator("#rewritten .notice")).to_contain_text("changed a number")
    assert not (server.folder / "cache/llm").exists()  # visitors' sentences are not stored
    assert [url for url in asked if not url.startswith((server.address, "data:", "blob:"))] == []


@pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH")
def test_steering_in_a_browser(steerable):
    address, responder = steerable
    conversation = responder.conversation()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER, args=QUIET).new_page()
        expect.set_options(timeout=60_000)
        page.goto(address)
        box, replies = page.locator("#message textarea"), page.locator("#transcript .reply")

        def choose(label, option):
            page.get_by_label(label).click()
            page.get_by_role("option", name=option).click()

        def say(text):
            box.click()
            box.fill(text)
            box.press("Enter")

        choose("The reply's intent", "questioning")
        page.get_by_label("Your type").fill("EF")
        page.get_by_label("The reply's persona").fill("extraversion=0.1 openness=0.9 neuroticism=1")
        page.get_by_label("Who replies").fill(MARKUP)
        say("red cat")
        options = {"intent": "questioning", "replier": MARKUP}
        first = conversation.say("red cat", personality="EF", persona="IN", **options)
        expect(page.locator(".controls bdi")).to_have_text([*first.controls.values()])
        expect(replies).to_have_js_property("textContent", first.text)
        expect(page.locator("#transcript .cut-off")).to_have_count(1)
        expect(page.locator("#notice")).to_contain_text("Neuroticism has no MBTI axis")
        assert page.locator(".controls bdi *").count() == 0

        page.get_by_role("tab", name="Compare types").click()
        page.get_by_role("button", name="Compare", exact=True).click()
        expected = responder.reply(conversation.turns[:1], personality="ENFP", **options).text
        expect(page.locator(".card .reply").first).to_have_js_property("textContent", expected)
        page.get_by_role("tab", name="Chat").click()

        page.get_by_label("The reply's persona").fill("<b>kind")
        say("we run")
        expect(page.locator("#notice")).to_contain_text("no persona '<B>KIND'")
        expect(box).to_have_value("we run")

        choose("The reply's persona", "Mirror my type")
        choose("The reply's intent", "Let the model choose")
        page.get_by_label("Who replies").fill("")
        say("we run")
        second = conversation.say("we run", personality="EF")
        expect(page.locator(".controls bdi")).to_have_text([*second.controls.values()])
        expect(replies.last).to_have_js_property("textContent", second.text)


def test_send_takes_the_arguments_that_it_was_released_with_over_plain_http(server):
    url, session = f"{server.address}/gradio_api/queue", {"session_hash": "released"}
    call = {"data": [None, {"text": "red cat", "files": []}, "ENFP"], "fn_index": 0, **session}
    assert requests.post(f"{url}/join", json=call).ok
    events = requests.get(f"{url}/data", params=session, timeout=60).text
    assert '"success":false' not in events
    assert "Type: ENFP" in events


def test_only_a_reply_that_was_cut_off_is_marked():
    for cut_off in (False, True):
        reply = Reply("no", None, "ENFP", {}, {}, False, cut_off=cut_off)
        pages = (
            views.transcript([views.Exchange("yes", None, reply)]),
            views.comparison("yes", {"ENFP": reply}),
        )
        assert ["Cut off" in page for page in pages] == [cut_off] * 2


def test_eight_visitors_at_once_get_their_own_conversations(server, responder):
    def visit(number):
        client = visitor(server)
        send(client, "red " * number)
        return send(client, "we run")[0]

    with ThreadPoolExecutor(8) as pool:
        transcripts = list(pool.map(visit, range(1, 9)))
    for number, transcript in enumerate(transcripts, start=1):
        conversation = responder.conversation()
        texts = ("red " * number, "we run")
        assert transcript == [part for text in texts for part in (text, conversation.say(text).text)]


def test_the_page_and_the_endpoint_answer_side_by_side(server, responder):
    messages = [{"role": "user", "content": "we run"}]
    url, asked = f"{server.address}/v1/chat/completions", {"model": "pame", "messages": messages, "n": 4}
    with ThreadPoolExecutor(2) as pool:
        page, answer = pool.submit(send, visitor(server), "red"), pool.submit(requests.post, url, json=asked)
    assert page.result()[0] == ["red", responder.conversation().say("red").text]
    assert answer.result().json()["choices"][0]["message"]["content"] == responder.reply(messages).text
    assert requests.get(f"{server.address}/v1/other").json()["error"]["code"] == "unknown_url"


def test_a_clip_is_seen_and_mistakes_are_named(server, responder, tmp_path):
    write_video(clip := tmp_path / "clip.mp4", [noise(seed, (32, 32)) for seed in range(6)])
    noise(0).save(cut := tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:200])
    client = visitor(server)
    assert "Type a message" in send(client, " ")[1]
    assert "Your message has 200 tokens" in send(client, "red " * 200)[1]
    assert ">cut.png: cannot be decoded" in send(client, "no", cut)[1]
    assert send(client, "no", clip)[0] == ["no", responder.conversation().say("no", clip).text]


def test_a_recording_is_heard_beside_a_picture(server, responder, tmp_path):
    noise(0).save(picture := tmp_path / "face.png")
    voice, client = write_sound(tmp_path / "voice.mp3", tone(300), codec="libmp3lame"), visitor(server)
    assert ">zeros.wav: is silent" in send(client, "no", write_sound(tmp_path / "zeros.wav", tone(0)))[1]
    reply = responder.conversation().say("no", picture, audio=voice)
    job = client.submit(
        {"text": "no", "files": [*map(handle_file, (voice, picture))]}, "Guess it", api_name="/send"
    )
    job.result()
    assert (
        job.outputs()[0][2]
        == views.perception(reply)
        != views.perception(responder.conversation().say("no", picture))
    )
    assert "From the text, the voice and the picture." in views.perception(reply)
    assert "one picture or clip" in send(client, "no", picture, picture)[1]


@pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH")
def test_the_microphone_in_a_browser(server, tmp_path):
    voice = write_sound(tmp_path / "voice.wav", tone(300, 5))
    microphone = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    microphone.append(f"--use-file-for-fake-audio-capture={voice}")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER, args=QUIET + microphone).new_page()
        expect.set_options(timeout=60_000)
        page.goto(server.address)
        page.get_by_test_id("microphone-button").click()
        page.get_by_label("Start recording").click()
        recorder = page.get_by_test_id("minimal-audio-recorder")
        expect(recorder).to_contain_text(re.compile("0:0[1-9]"))
        page.get_by_label("Stop recording").click()
        page.get_by_label("Attach audio").click()
        page.locator("#message textarea").fill("red cat")
        page.locator("#message textarea").press("Enter")
        expect(page.locator(".emotions")).to_contain_text("From the text and the voice.")
        expect(page.locator("#transcript .voice")).to_have_count(1)


def test_it_listens_on_loopback_without_analytics(server):
    assert server.address.startswith("http://127.0.0.1:")
    assert requests.get(f"{server.address}/config").json()["analytics_enabled"] is False


def test_only_uploads_can_be_fetched_or_named(server):
    fetched, secret = [], server.folder / "secret.txt"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_error(404)

    own = upload(server, "own.png", b"own")
    assert requests.get(f"{server.address}/gradio_api/file={own}").content == b"own"
    with HTTPServer(("127.0.0.1", 0), Handler) as other:
        Thread(target=other.serve_forever, daemon=True).start()
        climbing = f"{Path(own).parent}/{os.path.relpath(secret, Path(own).parent)}"
        for path in (str(secret), "secret.txt", climbing, f"http://127.0.0.1:{other.server_port}/a.png"):
            url = f"{server.address}/gradio_api/file={requests.utils.quote(path, safe='')}"
            assert requests.get(url, allow_redirects=False).status_code == 403
            message = {"text": "no", "files": [{"path": path, "meta": {"_type": "gradio.FileData"}}]}
            call = {"data": [None, message, "Guess it"], "fn_index": 0, "session_hash": "visitor"}
            assert requests.post(f"{server.address}/gradio_api/queue/join", json=call).status_code == 403
        other.shutdown()
    assert fetched == []
    assert requests.get(f"{server.address}/gradio_api/deep_link?session_hash=visitor").status_code == 403


def test_a_playlist_cannot_name_another_file(responder, tmp_path):
    write_video(tmp_path / "private.mp4", [noise(seed, (32, 32)) for seed in range(6)])
    (playlist := tmp_path / "clip.mp4").write_text("ffconcat version 1.0\nfile private.mp4\nduration 0.6\n")
    assert responder.reply(
        [{"speaker": "A", "text": "no", "media": playlist}]
    ).with_picture  # FFmpeg follows it
    with pytest.raises(UserError, match="not a picture or a clip"):
        uploads.thumbnail(playlist)
    write_sound(tmp_path / "private.wav", tone(300))
    (playlist := tmp_path / "voice.wav").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(UserError, match="or a recording"):
        next(handlers.Handlers(responder).send(handlers.Visit(), "no", [playlist], None, set()))


def test_labels_and_notices_are_escaped():
    reply = Reply(MARKUP, MARKUP, "ENFP", {MARKUP: 1.0}, dict.fromkeys("EISNTFJP", 0.5), False)
    for page in (views.perception(reply), views.notice(MARKUP), views.comparison(MARKUP, {"ENFP": reply})):
        assert "<img" not in page
        assert MARKUP in html.unescape(page)


def test_only_the_latest_visits_keep_a_cache(responder):
    counter, visits = (
        handlers.Handlers(responder),
        [handlers.Visit() for _ in range(handlers.CACHED_VISITS + 2)],
    )
    for visit in visits:
        list(counter.send(visit, "red cat", [], None, set()))
    assert [bool(visit.conversation._cache.turns) for visit in visits] == [False] * 2 + [
        True
    ] * handlers.CACHED_VISITS
    turns = [*visits[0].conversation.turns, *said("no", speakers=["User"])]
    assert (
        list(counter.send(visits[0], "no", [], None, set()))[-1][-1].reply.text == responder.reply(turns).text
    )


def test_a_port_in_use_is_named(pame, model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Change --port" in pame("serve", model, "--port", taken.getsockname()[1], fails=True)
