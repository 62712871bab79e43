"""The page's layout, and the wiring of its events."""

import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from pame.dialogue import AUDIO, TYPES
from pame.errors import UserError
from pame.frontends.caution import CAUTION
from pame.frontends.model_queue import ModelQueue
from pame.frontends.web import views
from pame.frontends.web.gate import MOST_CALL_BYTES
from pame.frontends.web.handlers import Handlers, Visit
from pame.inference.question import known_type
from pame.inference.responder import Responder
from pame.io.traits import read_letters
from pame.rewriting.rewriter import Rewriter
from pame.sentence_models.trained import NoRaterError

GUESS, CHOOSE, MIRROR = "Guess it", "Let the model choose", "Mirror my type"
TRAITS = "Or type some letters, or Big Five scores: openness=0.9"
COMPARED = ["ENFP", "ISTJ", "ESTP", "INFJ"]
UPLOAD_SECONDS = 3600
TAKE = "sent => [sent, {text: '', files: []}]"
# One call at a time, so that a Visit needs no lock.
IN_TURN: dict[str, Any] = {"concurrency_id": "model", "concurrency_limit": 1, "show_progress": "hidden"}

Update = dict[Any, Any]


def build_page(responder: Responder, rewriter: Rewriter, queue: ModelQueue, uploads: Path) -> gr.Blocks:
    handlers, hears = Handlers(responder), AUDIO in responder.streams
    takes = ["a picture", "a clip"] * responder.sees_pictures + ["a recording"] * hears
    with gr.Blocks(title="PAME", analytics_enabled=False, delete_cache=(600, UPLOAD_SECONDS)) as page:
        visit = gr.State(Visit())
        gr.Markdown(f"# PAME\n{CAUTION}", elem_id="caution")
        with gr.Tab("Chat"), gr.Row():
            with gr.Column(scale=3):
                transcript = gr.HTML(views.transcript([]), elem_id="transcript")
                notice = gr.HTML(elem_id="notice")
                message = gr.MultimodalTextbox(
                    label="Message",
                    show_label=False,
                    placeholder=f"Type a message, and attach {' or '.join(takes)} if you like"
                    if takes
                    else "Type a message",
                    sources=["upload", "microphone"] if hears else ["upload"],
                    file_count="multiple" if hears and responder.sees_pictures else "single",
                    max_plain_text_length=MOST_CALL_BYTES,  # or a long paste would become a file
                    autofocus=True,
                    elem_id="message",
                )
                with gr.Row():
                    user_type = gr.Dropdown(
                        [GUESS, *TYPES], label="Your type", info=TRAITS, allow_custom_value=True
                    )
                    replier = gr.Textbox(
                        "", label="Who replies", info="Left empty, the latest other speaker", max_lines=1
                    )
                with gr.Row():
                    persona = gr.Dropdown(
                        [MIRROR, *TYPES],
                        label="The reply's persona",
                        info=TRAITS,
                        allow_custom_value=True,
                        visible=responder.takes_persona,
                    )
                    intent = gr.Dropdown(
                        [CHOOSE, *responder.intents],
                        label="The reply's intent",
                        info="What it does",
                        visible=bool(responder.intents),
                    )
            with gr.Column(scale=2):
                perception = gr.HTML(views.perception(None), elem_id="perception")
                restart = gr.Button("New conversation")
                api_only, outgoing = gr.Button(visible=False), gr.MultimodalTextbox(visible=False)
        with gr.Tab("Compare types"):
            types = gr.CheckboxGroup(
                list(TYPES), value=COMPARED, label="Answer my last message as if my type were"
            )
            compare = gr.Button("Compare", variant="primary")
            comparison = gr.HTML(elem_id="comparison")
        with gr.Tab("Rewrite"):
            sentence = gr.Textbox(label="A sentence to make more empathetic", elem_id="sentence")
            guarded = gr.Checkbox(
                True, label="Guard the meaning: numbers, names, negation and the kind of sentence"
            )
            rewrite = gr.Button("Rewrite", variant="primary")
            rewritten = gr.HTML(elem_id="rewritten")

        def refusal(error: UserError) -> str:
            """Without the server's folder, or the dialogue's number, which mean nothing to a visitor."""
            text = re.sub(rf"{re.escape(str(uploads))}/\w+/", "", str(error))
            return views.notice(re.sub(r"^Dialogue 1, turn \d+", "Your message", text))

        @queue.queued
        def on_send(
            visit: Visit,
            sent: dict[str, Any] | None,
            type_: str | None,
            intent: str | None = CHOOSE,
            persona: str | None = MIRROR,
            replier: str | None = "",
        ) -> Generator[Update, None, None]:
            text, files = (sent["text"] or "", sent["files"]) if sent else ("", [])
            notes: set[str] = set()
            try:
                replying = handlers.send(
                    visit,
                    text,
                    [*map(Path, files)],
                    known_type(None if type_ == GUESS else type_, notes),
                    notes,
                    intent=None if intent == CHOOSE else intent,
                    persona=read_letters(
                        "There is no persona", None if persona == MIRROR else persona, notes
                    ),
                    replier=(replier or "").strip() or None,
                )
                first = next(replying)
                yield {
                    notice: "".join(views.notice(note[0].upper() + note[1:]) for note in sorted(notes)),
                    transcript: views.transcript(first),
                    perception: views.perception(first[-1].reply),
                    comparison: "",
                }
                for exchanges in replying:
                    yield {transcript: views.transcript(exchanges)}
            except UserError as error:
                yield {notice: refusal(error), message: {"text": text, "files": []}}

        @queue.queued
        def on_compare(visit: Visit, chosen: list[str]) -> Generator[str, None, None]:
            try:
                for replies in handlers.compare(visit, chosen):
                    yield views.comparison(visit.exchanges[-1].message, replies)
            except UserError as error:
                yield refusal(error)

        def on_rewrite(text: str | None, guard: bool) -> Iterator[str]:
            yield views.rewrite(None)
            try:
                yield views.rewrite(rewriter.rewrite(text or "", guard=guard))
            except UserError as error:
                untrained = guard and isinstance(error, NoRaterError)
                yield refusal(error) + views.notice("Until then, untick the guard." * untrained)

        def on_restart() -> tuple[Visit, str, str, str, str]:
            return Visit(), views.transcript([]), views.perception(None), "", ""

        shown = [transcript, perception, notice, comparison]
        inputs, outputs = [visit, message, user_type], [message, *shown]
        # Over plain HTTP a call must give every input, so `send` keeps its three.
        api_only.click(on_send, inputs, outputs, api_name="send", **IN_TURN)
        # The box is emptied first, in the browser. Listeners of one event run in turn, so a second one would
        # wait for the reply, and wipe out what has been typed since.
        taken = message.submit(None, message, [outgoing, message], js=TAKE, trigger_mode="multiple")
        compare.click(on_compare, [visit, types], comparison, api_name="compare", **IN_TURN)
        asking = [rewrite.click, sentence.submit]
        gr.on(asking, on_rewrite, [sentence, guarded], rewritten, api_name="rewrite", **IN_TURN)
        restart.click(on_restart, None, [visit, *shown], api_name="restart", **IN_TURN)
        steered = [visit, outgoing, user_type, intent, persona, replier]
        taken.then(on_send, steered, outputs, api_name="steer", trigger_mode="multiple", **IN_TURN)
    return page
