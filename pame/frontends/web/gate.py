"""What a visitor may ask of the server. Gradio has many more routes than this page needs."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_PAGE = r"|config/?|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte)/.+"
_EVENTS = r"info/?|app_id/?|upload|upload_progress|queue/data|heartbeat/[^/]+"
OPEN = re.compile(rf"/({_PAGE}|gradio_api/({_EVENTS}))")
CALL, FILE = "/gradio_api/queue/join", "/gradio_api/file="
MOST_CALL_BYTES = 1_000_000
GONE = "The server does not have that file, or no longer. Remove it, and attach it again."
# The browser then fetches nothing from another host, whatever the page asks for.
POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


@dataclass
class Gate:
    app: ASGIApp
    uploads: Path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = POLICY
            await send(message)

        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        path: str = scope["path"]
        if path == CALL and scope.get("method") == "POST":
            body = await _read(receive)
            if len(body) > MOST_CALL_BYTES:
                return await _refusal("This request is too long.", 413)(scope, receive, send)
            if not self._names_only_uploads(body):
                return await _refusal(GONE, 403)(scope, receive, send)
            allowed, receive = True, _replaying(body, receive)
        elif path.startswith(FILE):
            allowed = self._is_upload(path.removeprefix(FILE))
        else:
            allowed = bool(OPEN.fullmatch(path))
        app = self.app if allowed else _refusal("This is not available.", 403)
        return await app(scope, receive, send_with_policy)

    def _names_only_uploads(self, body: bytes) -> bool:
        """Gradio would fetch a file that a call names by its URL."""
        paths = []

        def note(fields: dict[str, Any]) -> dict[str, Any]:
            if "path" in fields:
                paths.append(fields["path"])
            return fields

        try:
            json.loads(body, object_hook=note)
        except (ValueError, RecursionError):
            return False
        return all(map(self._is_upload, paths))

    def _is_upload(self, path: object) -> bool:
        # Unlike Path's, this `isfile` takes any text.
        is_file = isinstance(path, str) and os.path.isfile(path)  # noqa: PTH113
        return is_file and Path(str(path)).resolve().is_relative_to(self.uploads.resolve())


def _refusal(reason: str, status: int) -> JSONResponse:
    """The page shows the `error` of JSON, and any other answer as a fault of its parser."""
    return JSONResponse({"error": reason}, status)


async def _read(receive: Receive) -> bytes:
    body, more = b"", True
    while more and len(body) <= MOST_CALL_BYTES:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body", False)
    return body


def _replaying(body: bytes, receive: Receive) -> Receive:
    waiting = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return waiting.pop() if waiting else await receive()

    return again
