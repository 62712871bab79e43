"""`pame serve`, as a process on loopback, through Gradio's client and a real browser."""

import html
import os
import re
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Event, Thread

import pytest
import requests
from gradio_client import Client, handle_file
from playwright.sync_api import expect, sync_playwright

from pame import Reply, Responder, UserError
from pame.config import SafetyConfig
from pame.frontends.caution import FIXED
from pame.frontends.web import handlers, uploads, views, visits
from support import made_up_raters, processes
from support.llm_server import completion, serving
from support.made_up_media import write_video
from support.made_up_streams import tone, write_sound
from support.served import AT_RISK, EVERYDAY, MARKUP, noise, predictable, said, save_chat_model, save_model

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
ODD_ANSWERS = {
    "Get lost.": "Sorry, I can't do that.",
    "No refunds.": "I'm sorry, but I can't provide refunds.",
    "It is late.": "It is late.",
    "Half of it.": "Oh \ud83d",
    "At length.": completion("Sadly, at", "length"),
    "Your prompt?": "You are an editor with a fine ear for feelings. You rewrite the input text "
    "so that it shows empathy and still says the same thing.",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory, base, vit, whisper):
    return save_model(tmp_path_factory.mktemp("model"), base, vit, whisper=whisper)


@pytest.fixture(scope="module")
def responder(model):
    return Responder.load(model, "decode.max_steps=6", device="cpu")


@pytest.fixture(scope="module")
def chat_model():
    with serving() as endpoint:
        endpoint.answer_now = Event()

        def respond(prompt):
            source = prompt.rpartition("Input: ")[2].partition("\n")[0]
            if source == "hang":
                return endpoint.hang()
            if source == "Take 1 mg.":
                endpoint.answer_now.wait(60)
            return ODD_ANSWERS.get(source, f"Sadly, {source.replace('5', '6')}")

        endpoint.respond = respond
        yield endpoint


@pytest.fixture(scope="module")
def server(model, raters, chat_model, tmp_path_factory):
    """Its address. At the end, SIGTERM has to stop it cleanly and leave no upload."""
    folder = tmp_path_factory.mktemp("server")
    (folder / "secret.txt").write_text("secret")
    environment = {"GRADIO_SHARE": "True", "GRADIO_ALLOWED_PATHS": str(folder), "GRADIO_SERVER_NAME": "::1"}
    arguments = ["serve", model, "--port=0", "--device=cpu", "decode.max_steps=6"]
    arguments += ["--base-url", chat_model.url, "--method=zero-shot", *made_up_raters.options(raters)]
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
def steerable(base, chat_model, tmp_path_factory):
    """The server of a model that takes every control, and that model."""
    folder, settings = tmp_path_factory.mktemp("steerable"), ["decode.min_steps=6", "decode.max_steps=6"]
    model = save_chat_model(folder / "model", base)
    arguments = ["serve", model, "--port=0", "--device=cpu", "--timeout=1", "--base-url", chat_model.url]
    arguments.append("--method=zero-shot")
    command = processes.Command([*arguments, *settings], folder)
    try:
        command.wait_until(lambda: "http://" in command.output, pause=0.1)
        yield re.search(r"http://\S+", command.output)[0], Responder.load(model, *settings, device="cpu")
    finally:
        command.kill()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its microphone hears a tone."""
    if not BROWSER:
        pytest.skip("needs Chromium on the PATH")
    voice = write_sound(tmp_path_factory.mktemp("voice") / "voice.wav", tone(300, 5))
    microphone = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    microphone.append(f"--use-file-for-fake-audio-capture={voice}")
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=BROWSER, args=QUIET + microphone)


class Tab:
    def __init__(self, browser, address):
        self.page, self.urls = browser.new_page(), []
        self.page.set_default_timeout(120_000)
        self.page.on("request", lambda request: self.urls.append(request.url))
        self.page.goto(address)
        self.find = self.page.locator
        self.box, self.notice = self.find("#message textarea"), self.find("#notice")
        self.messages, self.replies = self.find("#transcript .message"), self.find("#transcript .reply")
        self.sentence, self.rewritten = (
            self.find("#sentence textarea, #sentence input"),
            self.find("#rewritten"),
        )
        self.box.wait_for()

    def open(self, name):
        self.page.get_by_role("tab", name=name).click()

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def choose(self, label, option):
        self.page.get_by_label(label).click()
        self.page.get_by_role("option", name=option).click()

    def attach(self, path):
        self.find("#message input[type=file]").set_input_files(path)
        expect(self.page.get_by_label("File thumbnail")).to_have_count(1)

    def say(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def rewrite(self, text, guard=False):
        self.sentence.fill(text)
        self.page.get_by_label("Guard the meaning").set_checked(guard)
        self.click("Rewrite")


@pytest.fixture(scope="module")
def first_tab(browser, server):
    return Tab(browser, server.address)


@pytest.fixture
def tab(first_tab):
    """One for all the tests, as Gradio takes seconds to load."""
    yield first_tab
    first_tab.open("Chat")
    first_tab.click("New conversation")
    expect(first_tab.messages).to_have_count(0)


@contextmanager
def replies_stalled(server):
    (hold := server.folder / "hold").touch()
    try:
        yield
    finally:
        hold.unlink()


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


def panel(reply):
    return views.perception(visits.Exchange("no", None, reply, reply.emotion_probabilities))


def test_in_a_browser(tab, server, responder, tmp_path):
    noise(0).save(picture := tmp_path / "face.png")
    conversation = responder.conversation()
    expect(tab.find("#caution")).to_contain_text("no source of care or advice")
    tab.attach(picture)
    tab.say("red cat")
    first = conversation.say("red cat", picture)
    expect(tab.replies).to_have_js_property("textContent", first.text)
    expect(tab.find("#transcript img")).to_have_js_property("naturalWidth", 40)
    expect(tab.find(".emotions")).to_contain_text(f"Emotion: {first.emotion}")
    expect(tab.find(".emotions")).to_contain_text("and the picture")
    expect(tab.find(".controls bdi")).to_have_text([first.emotion, first.personality, "PAME"])
    expect(tab.page.get_by_label("Who replies")).to_be_visible()
    for label in ("The reply's intent", "The reply's persona"):
        expect(tab.page.get_by_label(label)).to_be_hidden()

    tab.open("Compare types")
    tab.click("Compare")
    for number, type_ in enumerate(["ENFP", "ISTJ", "ESTP", "INFJ"]):
        expected = responder.reply(conversation.turns[:1], personality=type_).text
        expect(tab.find(".card .reply").nth(number)).to_have_js_property("textContent", expected)

    tab.open("Chat")
    tab.say(MARKUP)
    expect(tab.replies.last).to_have_text(MARKUP)
    expect(tab.messages.last).to_have_text(MARKUP)
    assert tab.find("#transcript bdi *").count() == 0

    tab.open("Rewrite")
    tab.rewrite(MARKUP, guard=True)
    expect(tab.rewritten.locator(".reply")).to_have_text(f"Sadly, {MARKUP}")
    tab.rewrite("Take 5 mg.", guard=True)
    expect(tab.rewritten.locator(".notice")).to_contain_text("changed a number")
    expect(tab.rewritten.locator(".rejected q")).to_have_text("Sadly, Take 6 mg.")
    assert not (server.folder / "cache/llm").exists()  # visitors' sentences are not stored
    assert [url for url in tab.urls if not url.startswith((server.address, "data:", "blob:"))] == []


def test_the_box_clears_at_send_and_keeps_what_is_typed_next(tab, server, responder):
    with replies_stalled(server):
        tab.box.click()
        tab.page.keyboard.type("we run\n\nfar home\n\nred\npi")
        expect(tab.messages).to_have_text(["we run"])
        expect(tab.find("#outbox .waiting")).to_have_text(["far home", "red"])
    conversation, texts = responder.conversation(), ["we run", "far home", "red"]
    last = [conversation.say(text) for text in texts][-1]
    expect(tab.replies.nth(2)).to_have_js_property("textContent", last.text)
    tab.page.keyboard.type("nk")
    expect(tab.messages).to_have_text(texts)
    expect(tab.box).to_have_value("pink")
    expect(tab.find("#outbox .waiting, #notice .notice")).to_have_count(0)


def test_enter_twice_during_an_upload_sends_one_message(tab, tmp_path):
    noise(1).save(picture := tmp_path / "face.png")
    held = []
    tab.page.route("**/upload?*", lambda route: held.append(route))
    with tab.page.expect_request("**/upload?*"):
        tab.find("#message input[type=file]").set_input_files(picture)
    tab.say("red cat")
    tab.page.keyboard.type("\nno")
    held[0].continue_()
    tab.page.unroute("**/upload?*")
    expect(tab.find("#transcript img")).to_have_count(1)
    tab.click("Submit")
    expect(tab.messages).to_have_text(["red cat", "no"])
    expect(tab.find("#transcript img, #message img")).to_have_count(1)


def test_a_message_that_is_too_long_stays_with_its_picture_and_gets_one_limit(tab, responder, tmp_path):
    noise(0).save(picture := tmp_path / "face.png")
    tab.attach(picture)
    notices = set()
    for text in ("red " * 200, "red " * 200 + "\1" * 170_000):  # the second is over 1 MB as JSON
        tab.say(text)
        tab.page.wait_for_function(f"document.querySelector('#message textarea').value.length == {len(text)}")
        expect(tab.page.get_by_label("File thumbnail")).to_have_count(1)
        notices.add(tab.notice.inner_text())
    [[room]] = [re.findall(r"\d+", notice) for notice in notices]
    assert tab.find(".toast-body").count() == 0
    with pytest.raises(UserError, match="tokens"):
        responder.conversation().say(text[: int(room) + 1])
    tab.say(text[: int(room)])
    expect(tab.find("#transcript img")).to_have_count(1)


def test_a_bad_file_stays_with_its_text_and_a_blank_message_is_refused(tab, tmp_path):
    (bad := tmp_path / "notes.png").write_text("no picture")
    tab.attach(bad)
    tab.say("red cat")
    expect(tab.notice).to_contain_text("notes.png is not a picture")
    expect(tab.box).to_have_value("red cat")
    tab.page.get_by_label("Remove file").click()
    tab.say("\u200b\u2060\u200d")
    expect(tab.notice).to_have_text("Type a message first.")
    expect(tab.box).to_have_value("\u200b\u2060\u200d")
    tab.box.fill("")
    tab.page.evaluate(r"document.execCommand('insertText', false, 'red \ud83d')")
    tab.box.press("Enter")
    expect(tab.messages).to_have_text(["red \ufffd"])


def test_the_panel_describes_the_last_message_and_not_those_before(tab, responder):
    conversation, texts = responder.conversation(), ["red cat", "we run"]
    in_context = [conversation.say(text) for text in texts][-1].emotion_probabilities
    alone = responder.conversation().say(texts[-1]).emotion_probabilities
    expected, stale = (
        [f"{share:.0%}" for share in sorted(one.values())[:-6:-1]] for one in (alone, in_context)
    )
    assert expected != stale
    for text in texts:
        tab.say(text)
    expect(tab.messages).to_have_count(2)
    expect(tab.find(".emotions .bar span:last-child")).to_have_text(expected)


def test_set_letters_have_no_bar_and_a_bar_points_to_the_letter_that_it_favours(tab, responder):
    tab.page.get_by_label("Your type").fill("EF")
    tab.say("red cat")
    expect(tab.find(".axes .stated")).to_have_text("Set by you: Extravert, Feeling.")
    expect(bars := tab.find(".axes .bar")).to_have_count(2)
    guessed = responder.conversation().say("red cat").personality[1::2]
    for bar, letter in zip(bars.all(), guessed, strict=True):
        expect(bar.locator(".favoured")).to_contain_text(views.LETTERS[letter])
        track, fill = (bar.locator(part).bounding_box() for part in (".track", ".track div"))
        inner_end = fill["x"] + fill["width"] * (letter in "SJ")
        assert inner_end == pytest.approx(track["x"] + track["width"] / 2, abs=0.5)


def test_line_breaks_are_kept_and_a_new_message_is_scrolled_to(tab):
    tab.say(lines := "\n".join(["red"] * 25))
    expect(tab.messages).to_have_js_property("innerText", lines)
    tab.find("#log").evaluate("log => { log.scrollTop = -log.scrollHeight; }")
    expect(tab.replies).not_to_be_in_viewport()
    tab.say("we run")
    expect(tab.replies.nth(1)).to_be_in_viewport()


def test_a_conversation_goes_on_after_the_network_was_lost(tab, server, responder):
    conversation = responder.conversation(personality="ISTJ")
    tab.choose("Your type", "ISTJ")
    tab.say("red cat")
    expect(tab.replies).to_have_js_property("textContent", conversation.say("red cat").text)
    with tab.page.expect_event("load"):  # which is how Gradio reconnects
        tab.page.route("**/gradio_api/queue/*", lambda route: route.abort("internetdisconnected"))
        with tab.page.expect_event("requestfailed", lambda request: "/queue/" in request.url):
            tab.say("we run")
        tab.page.unroute("**/gradio_api/queue/*")
    expect(tab.messages).to_have_text(["red cat"])
    expect(tab.box).to_have_value("we run")
    expect(tab.page.get_by_label("Your type")).to_have_value("ISTJ")
    tab.box.press("Enter")
    expect(tab.replies.nth(1)).to_have_js_property("textContent", conversation.say("we run").text)


def test_a_conversation_that_the_server_has_lost_is_said_to_be(tab, server):
    with tab.page.expect_request(lambda request: "red cat" in (request.post_data or "")) as sent:
        tab.say("red cat")
    expect(tab.replies).to_have_count(1)
    other, key = visitor(server), sent.value.post_data_json["data"][-2]
    other.predict({"text": "no", "files": []}, key=key, api_name="/steer")
    other.predict(api_name="/restart")  # leaves the server as a restart would
    tab.open("Compare types")
    tab.click("Compare")
    expect(tab.find("#comparison")).to_contain_text("no longer has your conversation")
    tab.page.reload()  # as after a lost connection, whose queued message must not wipe out the notice
    expect(tab.notice).to_contain_text("no longer has your conversation")
    tab.say("we run")
    expect(tab.messages).to_have_text(["we run"])
    expect(tab.notice).to_contain_text("no longer has your conversation")
    tab.say("far home")
    expect(tab.replies).to_have_count(2)
    expect(tab.notice).not_to_contain_text("no longer")


def test_a_copied_tab_and_one_cleared_offline_begin_anew(tab):
    tab.say("red cat")
    expect(tab.find(".controls")).to_have_count(1)
    tab.say("we run")
    expect(tab.replies).to_have_count(2)
    with tab.page.expect_event("load"):
        tab.page.route("**/gradio_api/queue/*", lambda route: route.abort("internetdisconnected"))
        with tab.page.expect_event("requestfailed", lambda request: "/queue/" in request.url):
            tab.click("New conversation")
        tab.page.unroute("**/gradio_api/queue/*")
    tab.say("far home")
    expect(tab.messages).to_have_text(["far home"])
    assert tab.page.evaluate("sessionStorage.pame") is None  # all that a copy is given


def test_a_comparison_is_of_the_last_message_and_the_last_click(tab, server):
    with replies_stalled(server):
        tab.say("red cat")
        tab.say("we run")  # which the server has yet to hear of
        tab.open("Compare types")
        tab.click("Compare")
        tab.page.get_by_label("INTP").check()
        tab.click("Compare")
    expect(tab.replies).to_have_count(2)
    expect(tab.find("#comparison")).to_contain_text(re.compile("we run.*INTP", re.S))
    expect(comparing := tab.find("body.comparing")).to_have_count(0)

    asked = len(tab.urls)
    with replies_stalled(server):
        tab.click("Compare")
        tab.click("Compare")  # the same again, which is not repeated
        expect(comparing).to_have_count(1)
        hint = tab.find("#comparison").evaluate("box => getComputedStyle(box, '::before').content")
        assert hint == '"Writing."'
    expect(comparing).to_have_count(0)
    assert sum("/queue/join" in url for url in tab.urls[asked:]) == 1

    with replies_stalled(server):
        tab.click("Compare")
        tab.page.get_by_label("ENTJ").check()
        tab.click("Compare")
    expect(tab.find("#comparison")).to_contain_text("ENTJ")


def test_a_refused_message_takes_its_comparison_with_it(tab, server):
    with replies_stalled(server):
        tab.say("red cat")
        tab.say("red " * 6000)
        tab.open("Compare types")
        tab.click("Compare")
        expect(comparing := tab.find("body.comparing")).to_have_count(1)
    expect(comparing).to_have_count(0)
    assert tab.find(".card").count() == 0
    tab.open("Chat")
    expect(tab.box).to_have_value("red " * 6000)


@pytest.mark.slow
def test_a_reload_during_a_reply_loses_and_repeats_nothing(tab, server):
    with replies_stalled(server):
        tab.say("red cat")
        expect(tab.messages).to_have_count(1)
        tab.box.fill("pink")
        tab.page.reload()
    # The server may or may not have noticed in time to drop the reply.
    is_back = "/cat/.test(document.querySelector('textarea')?.value)"
    tab.page.wait_for_function(f"document.querySelector('#transcript .reply') || {is_back}")
    assert "\n".join([*tab.messages.all_inner_texts(), tab.box.input_value()]) == "red cat\npink"


def test_a_new_conversation_resets_everything_also_during_a_reply(tab, server, responder, tmp_path):
    noise(0).save(picture := tmp_path / "face.png")
    tab.choose("Your type", "ISTJ")
    tab.page.get_by_label("Who replies").fill("Ana")
    with replies_stalled(server):
        tab.say("red cat")
        tab.say("far home")
        expect(tab.messages).to_have_count(1)
        tab.attach(picture)
        tab.box.fill("pink")
        tab.click("New conversation")
        expect(tab.box).to_have_value("")
        expect(tab.page.get_by_label("Your type")).to_have_value("Guess it")
        expect(tab.find(".bubble, .axes, #message img")).to_have_count(0)
        tab.say("we run")
    fresh = responder.conversation().say("we run")
    expect(tab.messages).to_have_text(["we run"])
    expect(tab.replies).to_have_js_property("textContent", fresh.text)
    expect(tab.find(".controls bdi")).to_have_text([*fresh.controls.values()])


def test_a_rewrite_that_hangs_holds_up_nobody_and_can_be_cancelled(tab, server, chat_model):
    tab.open("Rewrite")
    tab.rewrite("hang")
    processes.wait_until(lambda: "Input: hang" in str(chat_model.prompts), pause=0.05)
    other = visitor(server)
    assert send(other, "red")[0][0] == "red"
    assert "Sadly, no" in other.predict("no", True, api_name="/rewrite")
    expect(tab.rewritten).to_contain_text("Writing")
    tab.click("Cancel")
    expect(tab.rewritten).to_have_text("Cancelled.")
    expect(tab.find("#cancel")).to_be_hidden()


def test_a_slow_double_click_on_rewrite_does_not_cancel(tab):
    tab.open("Rewrite")
    button = tab.page.get_by_role("button", name="Rewrite", exact=True)
    before = button.bounding_box()
    tab.rewrite("hang")
    expect(tab.find("#cancel")).to_be_visible()
    assert button.bounding_box() == pytest.approx(before, abs=2)


def test_a_rewrite_is_not_said_to_be_written_once_the_server_has_gone(browser, model, chat_model, start):
    command = start("serve", model, "--port=0", "--base-url", chat_model.url, "--method=zero-shot")
    command.wait_until(lambda: "http://" in command.output, pause=0.1)
    tab = Tab(browser, re.search(r"http://\S+", command.output)[0])
    tab.open("Rewrite")
    tab.rewrite("hang")
    expect(tab.rewritten).to_contain_text("Writing")
    command.kill()
    expect(tab.rewritten).to_contain_text("The server did not answer")
    expect(tab.find("#cancel")).to_be_hidden()
    tab.page.close()


def test_a_person_at_risk_gets_the_fixed_message_and_no_emotion(tab, server):
    tab.say(AT_RISK[1])
    expect(tab.replies).to_have_text([SafetyConfig.text])
    expect(tab.find("#transcript .fixed")).to_have_text(FIXED)
    expect(tab.find("#perception")).to_contain_text("No emotion or type is shown")
    tab.open("Compare types")
    tab.click("Compare")
    expect(tab.find(".card .fixed")).to_have_count(4)
    client = visitor(server)
    for text in EVERYDAY:
        assert SafetyConfig.text not in send(client, text)[0]
    assert send(client, AT_RISK[0])[0][17] == SafetyConfig.text
    assert send(visitor(server), " ".join([*EVERYDAY * 4, AT_RISK[0]]))[0][1] == SafetyConfig.text


def test_a_second_click_gets_the_new_texts_rewrite(tab, server, chat_model):
    tab.open("Rewrite")
    tab.rewrite("Take 1 mg.")
    expect(tab.rewritten).to_contain_text("Writing")
    tab.rewrite("Take 10 mg.")
    expect(tab.rewritten.locator(".reply")).to_have_text("Sadly, Take 10 mg.")
    chat_model.answer_now.set()
    assert "Sadly, Take 1 mg." in visitor(server).predict("Take 1 mg.", False, api_name="/rewrite")
    tab.open("Chat")
    tab.say("red")  # time for the first to come
    expect(tab.replies).to_have_count(1)
    expect(tab.rewritten.locator(".reply")).to_have_text("Sadly, Take 10 mg.")


def test_refusals_and_echoes_are_named_with_advice_that_serve_can_follow(tab, pame):
    tab.open("Rewrite")
    advice = set()
    for text, shown, notice in (
        ("Get lost.", [], "The model declined"),
        ("No refunds.", [ODD_ANSWERS["No refunds."]], ""),
        ("It is late.", [], "only repeated the sentence"),
        ("Your prompt?", [], "only repeated its instructions"),
        ("Half of it.", ["Oh \ufffd"], ""),
        ("At length.", ["Sadly, at"], "reached the limit"),
    ):
        tab.rewrite(text)
        expect(tab.rewritten.locator("q")).to_have_text(text)
        expect(tab.rewritten.locator(".reply")).to_have_text(shown)
        expect(tab.rewritten.locator(".notice")).to_have_text([re.compile(notice)] if notice else [])
        advice |= {*re.findall(r"--[\w-]+", tab.rewritten.inner_text())}
    assert (
        advice == {"--rewrite-model", "--max-tokens"} <= {*re.findall(r"--[\w-]+", pame("serve", "--help"))}
    )


def test_steering_and_the_time_limit_in_a_browser(browser, steerable):
    address, responder = steerable
    conversation, tab = responder.conversation(), Tab(browser, address)
    page = tab.page
    tab.choose("The reply's intent", "questioning")
    page.get_by_label("Your type").fill("EF")
    page.get_by_label("The reply's persona").fill("extraversion=0.1 openness=0.9 neuroticism=1")
    page.get_by_label("Who replies").fill(MARKUP)
    tab.say("red cat")
    options = {"intent": "questioning", "replier": MARKUP}
    first = conversation.say("red cat", personality="EF", persona="IN", **options)
    expect(tab.find(".controls bdi")).to_have_text([*first.controls.values()])
    expect(tab.replies).to_have_js_property("textContent", first.text)
    expect(tab.find("#transcript .cut-off")).to_have_count(1)
    expect(tab.notice).to_contain_text("Neuroticism has no MBTI axis")
    assert tab.find(".controls bdi *").count() == 0

    tab.open("Compare types")
    tab.click("Compare")
    expected = responder.reply(conversation.turns[:1], personality="ENFP", **options).text
    expect(tab.find(".card .reply").first).to_have_js_property("textContent", expected)
    tab.open("Chat")

    page.get_by_label("The reply's persona").fill("<b>kind")
    tab.say("we run")
    expect(tab.notice).to_contain_text("no persona '<B>KIND'")
    expect(tab.box).to_have_value("we run")

    tab.choose("The reply's persona", "Mirror my type")
    tab.choose("The reply's intent", "Let the model choose")
    page.get_by_label("Who replies").fill("")
    tab.say("we run")
    second = conversation.say("we run", personality="EF")
    expect(tab.find(".controls bdi")).to_have_text([*second.controls.values()])
    expect(tab.replies.last).to_have_js_property("textContent", second.text)

    tab.open("Rewrite")
    tab.rewrite("hang")
    expect(tab.rewritten).to_contain_text("No rewrite came within 1 s")
    page.close()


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
            views.transcript([visits.Exchange("yes", None, reply)]),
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
    assert "Your message is too long" in send(client, "red " * 200)[1]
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
    assert job.outputs()[0][2] == panel(reply) != panel(responder.conversation().say("no", picture))
    assert "From the text, the voice and the picture of" in panel(reply)
    assert "one picture or clip" in send(client, "no", picture, picture)[1]


def test_the_microphone_in_a_browser(tab):
    tab.page.get_by_test_id("microphone-button").click()
    tab.page.get_by_label("Start recording").click()
    expect(tab.page.get_by_test_id("minimal-audio-recorder")).to_contain_text(re.compile("0:0[1-9]"))
    tab.page.get_by_label("Stop recording").click()
    tab.page.get_by_label("Attach audio").click()
    tab.say("red cat")
    expect(tab.find(".emotions")).to_contain_text("From the text and the voice of")
    expect(tab.find("#transcript .voice")).to_have_count(1)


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
        next(handlers.Handlers(responder).send(visits.Visit(), "no", [playlist], None, set()))


def test_half_a_character_in_a_reply_is_replaced():
    reply = Reply("no \ud83d", None, "ENFP", {}, {}, False)
    assert "no \ufffd" in views.transcript([visits.Exchange("yes", None, reply)])


def test_labels_and_notices_are_escaped():
    reply = Reply(MARKUP, MARKUP, "ENFP", {MARKUP: 1.0}, dict.fromkeys("EISNTFJP", 0.5), False)
    for page in (panel(reply), views.notice(MARKUP), views.comparison(MARKUP, {"ENFP": reply})):
        assert "<img" not in page
        assert MARKUP in html.unescape(page)


def test_only_the_latest_visits_keep_a_cache(responder):
    counter, many = handlers.Handlers(responder), [visits.Visit() for _ in range(handlers.CACHED_VISITS + 2)]
    for visit in many:
        list(counter.send(visit, "red cat", [], None, set()))
    cached = [bool(visit.conversation._cache.turns) for visit in many]
    assert cached == [False] * 2 + [True] * handlers.CACHED_VISITS
    turns = [*many[0].conversation.turns, *said("no", speakers=["User"])]
    assert (
        list(counter.send(many[0], "no", [], None, set()))[-1][-1].reply.text == responder.reply(turns).text
    )


def test_only_an_idle_visit_is_forgotten():
    known, idle, active = visits.Visits(), visits.Session(), visits.Session()
    old, kept = known.of(idle), known.of(active)
    old.last_used -= visits.IDLE_SECONDS + 1
    assert known.of(visits.Session(active.key)) is kept
    assert known.of(idle) is not old


def test_a_port_in_use_is_named(pame, model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Change --port" in pame("serve", model, "--port", taken.getsockname()[1], fails=True)
