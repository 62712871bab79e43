"""The wiring of the page's events, between its components, page.js and the server."""

import json
from pathlib import Path
from typing import Any

import gradio as gr

from pame.frontends.model_queue import ModelQueue
from pame.frontends.web.events import Events
from pame.frontends.web.handlers import MOST_CHARACTERS
from pame.frontends.web.layout import Layout
from pame.frontends.web.visits import Session
from pame.inference.responder import Responder
from pame.rewriting.rewriter import Rewriter

UPLOAD_SECONDS = 3600
# One call at a time, so that a Visit needs no lock.
IN_TURN: dict[str, Any] = {"concurrency_id": "model", "concurrency_limit": 1, "show_progress": "hidden"}
# By default, Gradio drops a click while one is pending.
EVERY_IN_TURN: dict[str, Any] = {**IN_TURN, "trigger_mode": "multiple"}
UNQUEUED: dict[str, Any] = {"concurrency_limit": None, "show_progress": "hidden", "trigger_mode": "multiple"}
UNLISTED: dict[str, Any] = {"api_visibility": "private"}
SENDABLE = f"(...values) => pame.sendable(values, {MOST_CHARACTERS})"


def build_page(responder: Responder, rewriter: Rewriter, queue: ModelQueue, uploads: Path) -> gr.Blocks:
    with gr.Blocks(title="PAME", analytics_enabled=False, delete_cache=(600, UPLOAD_SECONDS)) as blocks:
        session, page = gr.State(Session()), Layout(responder)
        events = Events(page, responder, rewriter, uploads)
        shown = [page.transcript, page.perception, page.notice, page.comparison, page.receipt]
        steering = [page.user_type, page.intent, page.persona, page.replier]
        filled_in: list[Any] = [page.message, *steering, page.types, page.sentence, page.guarded]

        def settle_after(*endings: Any) -> None:
            """However a call ends, the browser's outbox moves on."""
            for ending in endings:
                ending(None, [page.message, page.receipt], page.message, js=_js("settle"))

        # Over plain HTTP a call must give every input, so `send` keeps its three, and its place as the first.
        send, outputs = queue.queued(events.send), [page.outgoing, *shown]
        inputs = [session, page.outgoing, *steering, page.key, page.receipt]
        gr.Button(visible=False).click(send, inputs[:3], outputs, api_name="send", **IN_TURN)
        page.message.submit(None, page.message, js=_js("takeFiles"))
        from_outbox = f"(...values) => ({SENDABLE})(...pame.next(...values))"
        sending = page.dispatch.click(
            send, inputs, outputs, js=from_outbox, api_name="steer", **EVERY_IN_TURN
        )
        settle_after(sending.success, sending.failure)
        page.transcript.change(None, js=_js("arrived"))

        compare, inputs = queue.queued(events.compare), [session, page.types, page.key, page.receipt]
        gr.Button(visible=False).click(compare, inputs[:2], page.comparison, api_name="compare", **IN_TURN)
        page.compare.click(None, page.types, js=_js("askComparison"))
        comparing = page.dispatch_comparison.click(
            compare, inputs, page.comparison, js=_js("nextComparison"), **UNLISTED, **EVERY_IN_TURN
        )
        settle_after(comparing.success, comparing.failure)

        asking, asked = [page.rewrite.click, page.sentence.submit], [session, page.sentence, page.guarded]
        rewriting = gr.on(
            asking, events.rewrite, asked, page.rewritten, js=SENDABLE, api_name="rewrite", **UNQUEUED
        )
        cancelling = page.cancel.click(events.cancel, session, page.rewritten, **UNLISTED, **UNQUEUED)
        for call in (rewriting, cancelling):
            call.failure(None, None, page.rewritten, js=_js("unanswered"))

        gr.on([part.change for part in filled_in], None, filled_in, js=_js("keep"))
        restored = blocks.load(None, filled_in, filled_in, js=_js("restore"))
        resume, known = queue.queued(events.resume), [session, page.key, page.receipt]
        resuming = restored.then(resume, known, shown, js=_js("introduce"), **UNLISTED, **IN_TURN)
        settle_after(resuming.success, resuming.failure)

        reset = [*filled_in, *shown, page.rewritten]
        at_first = json.dumps([part.value for part in reset])
        cleared = page.restart.click(None, None, reset, js=f"() => (pame.forget(), {at_first})")
        stopped = cleared.then(events.stop, session, **UNLISTED, **UNQUEUED)
        restarting = stopped.success(events.restart, session, shown, api_name="restart", **EVERY_IN_TURN)
        settle_after(stopped.failure, restarting.success, restarting.failure)
    return blocks


def _js(name: str) -> str:
    return f"(...values) => pame.{name}(...values)"
