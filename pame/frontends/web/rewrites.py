"""The page's rewrites. They run beside the chat's queue, so that a slow one holds up no reply."""

import asyncio
import threading
from concurrent.futures import Future

from pame.errors import UserError
from pame.frontends.web.handlers import is_blank
from pame.frontends.web.visits import Session
from pame.rewriting.rewrite import Rewrite
from pame.rewriting.rewriter import LONGEST, Rewriter

AT_ONCE = 32  # through an endpoint. A model in this process writes one at a time


class Rewrites:
    """For the server's event loop."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._places = threading.Semaphore(AT_ONCE if rewriter.base_url else 1)
        self._awaited: dict[int, asyncio.Future[Rewrite]] = {}  # by the id of a session

    async def rewrite(self, session: Session, text: str, guard: bool) -> Rewrite | None:
        """None if it is cancelled, which the session's next one does too."""
        self.cancel(session)
        if is_blank(text):
            raise UserError("Type a sentence first.")
        if len(text) > LONGEST:
            raise UserError(f"Your text is too long: the limit is {LONGEST:,} characters. Split it.")
        job: Future[Rewrite] = Future()
        # A daemon, so that Ctrl-C does not wait for a silent endpoint.
        threading.Thread(target=self._work, args=(job, text, guard), daemon=True).start()
        awaited = self._awaited[id(session)] = asyncio.wrap_future(job)
        # A model in this process may have to be downloaded first, and does finish.
        seconds = self._rewriter.timeout if self._rewriter.base_url else None
        try:
            if not (await asyncio.wait([awaited], timeout=seconds))[0]:
                raise UserError(
                    f"No rewrite came within {seconds:g} s. Try again, or serve with a higher --timeout."
                )
            return None if awaited.cancelled() else awaited.result()
        finally:
            awaited.cancel()
            if self._awaited.get(id(session)) is awaited:
                del self._awaited[id(session)]

    def cancel(self, session: Session) -> None:
        """One that has begun runs on unseen, until its answers come or time out."""
        if awaited := self._awaited.get(id(session)):
            awaited.cancel()

    def _work(self, job: Future[Rewrite], text: str, guard: bool) -> None:
        with self._places:
            if job.set_running_or_notify_cancel():
                try:
                    job.set_result(self._rewriter.rewrite(text, guard=guard))
                except Exception as error:
                    job.set_exception(error)
