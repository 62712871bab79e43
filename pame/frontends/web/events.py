"""The server's side of the page's events: a component's values in, and HTML out."""

import re
from collections.abc import AsyncIterator, Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gradio as gr

from pame.errors import UserError
from pame.frontends.web import views
from pame.frontends.web.handlers import Handlers
from pame.frontends.web.layout import CHOOSE, GUESS, MIRROR, Layout
from pame.frontends.web.rewrites import Rewrites
from pame.frontends.web.visits import Session, Visit, Visits
from pame.inference.question import known_type
from pame.inference.responder import Responder
from pame.io.traits import read_letters
from pame.rewriting.rewriter import Rewriter

ENDED = "The server no longer has your conversation, so this is a new one."
WRITING = (
    '<div class="writing">' + views.hint("Writing. The first time, models have to be loaded.") + "</div>"
)

Update = dict[Any, Any]


class Events:
    def __init__(self, layout: Layout, responder: Responder, rewriter: Rewriter, uploads: Path) -> None:
        self.layout, self.uploads = layout, uploads
        self.handlers, self.rewrites, self.visits = Handlers(responder), Rewrites(rewriter), Visits()

    def resume(self, session: Session, key: str, receipt: str) -> Generator[Update, None, None]:
        yield self._whole(*self._rejoin(session, key, receipt))

    def send(
        self,
        session: Session,
        sent: dict[str, Any] | None,
        type_: str | None,
        intent: str | None = CHOOSE,
        persona: str | None = MIRROR,
        replier: str | None = "",
        key: str = "",
        receipt: str = "",
    ) -> Generator[Update, None, None]:
        page, (visit, ended) = self.layout, self._rejoin(session, key, receipt)
        notes: set[str] = set()
        text, files = (sent["text"] or "", [*map(Path, sent["files"])]) if sent else ("", [])
        try:
            transcripts = self.handlers.send(
                visit,
                text,
                files,
                known_type(None if type_ == GUESS else type_, notes),
                notes,
                intent=None if intent == CHOOSE else intent,
                persona=read_letters("There is no persona", None if persona == MIRROR else persona, notes),
                replier=(replier or "").strip() or None,
            )
            yield {
                page.transcript: views.transcript(first := next(transcripts)),
                page.perception: views.perception(first[-1]),
                page.notice: ended
                + "".join(views.notice(note[0].upper() + note[1:]) for note in sorted(notes)),
                page.comparison: "",
            }
            for exchanges in transcripts:
                if visit.is_ending:
                    return
                yield {page.transcript: views.transcript(exchanges), page.receipt: visit.receipt}
        except UserError as error:
            notice = ended + self._refusal(error)
            yield {page.transcript: views.transcript(visit.exchanges), page.notice: notice}

    def compare(
        self, session: Session, chosen: list[str], key: str = "", receipt: str = ""
    ) -> Generator[str, None, None]:
        visit, ended = self._rejoin(session, key, receipt)
        try:
            for replies in self.handlers.compare(visit, chosen):
                if visit.is_ending:
                    return
                yield views.comparison(visit.exchanges[-1].message, replies)
        except UserError as error:
            yield ended + self._refusal(error)

    async def rewrite(self, session: Session, text: str | None, guard: bool) -> AsyncIterator[Any]:
        self.rewrites.cancel(session)
        yield WRITING
        try:
            if result := await self.rewrites.rewrite(session, text or "", guard):
                yield views.rewrite(replace(result, reason=self._for_visitor(result.reason or "")))
            else:
                yield gr.skip()  # or Gradio would send the last value again, over a later event's
        except UserError as error:
            yield self._refusal(error)

    async def cancel(self, session: Session) -> str:
        self.rewrites.cancel(session)
        return views.hint("Cancelled.")

    async def stop(self, session: Session) -> None:
        """Ends what is being written, so that `restart` need not wait for it."""
        self.rewrites.cancel(session)
        self.visits.of(session).is_ending = True

    def restart(self, session: Session) -> Update:
        return self._whole(self.visits.of(session, anew=True), "")

    def _rejoin(self, session: Session, key: str, receipt: str) -> tuple[Visit, str]:
        """The visit that a tab names and, until its first exchange, a notice if the tab's own is gone."""
        session.key = key or session.key
        visit = self.visits.of(session)
        visit.replaces_a_lost_one = not visit.receipt and (bool(receipt) or visit.replaces_a_lost_one)
        return visit, views.notice(ENDED if visit.replaces_a_lost_one else "")

    def _whole(self, visit: Visit, notice: str) -> Update:
        return {
            self.layout.transcript: views.transcript(visit.exchanges),
            self.layout.perception: views.perception(visit.exchanges[-1] if visit.exchanges else None),
            self.layout.notice: notice,
            self.layout.comparison: "",
            self.layout.receipt: visit.receipt,
        }

    def _refusal(self, error: UserError) -> str:
        return views.notice(self._for_visitor(str(error)))

    def _for_visitor(self, message: str) -> str:
        """Without the server's folder or the dialogue's number, and with options as `serve` names them."""
        message = re.sub(rf"{re.escape(str(self.uploads))}/\w+/", "", message)
        message = re.sub(r"^Dialogue 1, turn \d+", "Your message", message)
        return re.sub(r"--model\b", "--rewrite-model", message)
