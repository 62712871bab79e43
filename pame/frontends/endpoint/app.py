"""The routes, as an ASGI application."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import aclosing

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from pame.frontends.endpoint import answers
from pame.frontends.endpoint.access import Access
from pame.frontends.endpoint.choices import write_choices
from pame.frontends.endpoint.errors import ApiError, for_client
from pame.frontends.endpoint.request import ChatRequest, read_request
from pame.frontends.model_queue import ModelQueue
from pame.inference.responder import Responder

ROOT = "/v1"
MODELS, COMPLETIONS = f"{ROOT}/models", f"{ROOT}/chat/completions"
MOST_BYTES = 20_000_000
MOST_REQUESTS = 64  # that are open at once, each with its body in memory
UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class Endpoint:
    def __init__(self, responder: Responder, queue: ModelQueue, name: str, access: Access) -> None:
        self.responder, self.queue, self.name, self.access = responder, queue, name, access
        self.model = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "pame"}
        self.open_requests = asyncio.Semaphore(MOST_REQUESTS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._route(Request(scope, receive), send)
        except ClientDisconnect:
            pass
        except Exception as cause:
            error = for_client(cause)
            await JSONResponse(error.body, error.status, error.headers)(scope, receive, send)

    async def _route(self, request: Request, send: Send) -> None:
        self.access.check(request.headers)
        path = request.scope["path"].rstrip("/")
        if path == COMPLETIONS:
            _require(request, "POST")
            return await self._complete(request, send)
        if not f"{path}/".startswith(f"{MODELS}/"):
            message = f"There is no {path[:80] or '/'}. PAME has {MODELS} and {COMPLETIONS}."
            raise ApiError(message, 404, "unknown_url")
        _require(request, "GET")
        if path != MODELS:
            self._check_model(path.removeprefix(f"{MODELS}/"))
        found = {"object": "list", "data": [self.model]} if path == MODELS else self.model
        return await JSONResponse(found)(request.scope, request.receive, send)

    async def _complete(self, request: Request, send: Send) -> None:
        if self.open_requests.locked():
            message = f"{MOST_REQUESTS} requests are waiting already. Send fewer at once."
            raise ApiError(message, 429, "rate_limit_exceeded", headers={"Retry-After": "5"})
        async with self.open_requests:
            asked = read_request(await _body(request))
            self._check_model(asked.model)
            await _until_disconnected(self._answer(asked, request, send), request.receive)

    async def _answer(self, asked: ChatRequest, request: Request, send: Send) -> None:
        async with aclosing(self.queue.run(write_choices(self.responder, asked))) as pieces:
            first = await anext(pieces)  # before the headers, so that a mistake gets its status
            if asked.stream:
                events = answers.events(asked, first, pieces)
                await StreamingResponse(events, 200, UNBUFFERED, "text/event-stream").stream_response(send)
            else:
                await JSONResponse(await answers.whole(asked, first, pieces))(
                    request.scope, request.receive, send
                )

    def _check_model(self, name: str) -> None:
        if name != self.name:
            message = f"There is no model {name[:80]!r}. This server has {self.name!r}."
            raise ApiError(message, 404, "model_not_found", "model")


def _require(request: Request, method: str) -> None:
    if request.method != method:
        raise ApiError(f"Use {method} here.", 405, "method_not_allowed", headers={"Allow": method})


async def _body(request: Request) -> bytearray:
    """Counted as it comes, since a chunked one states no length."""
    message = f"The request has over {MOST_BYTES // 10**6} MB. Send a smaller picture, or fewer messages."
    too_large, body = ApiError(message, 413, "request_too_large"), bytearray()
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise too_large
    return body


async def _until_disconnected(work: Awaitable[None], receive: Receive) -> None:
    """Once the body is read, all that is left to receive is that the client has gone."""
    tasks = [asyncio.ensure_future(one) for one in (work, receive())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*done)  # for an error
    finally:
        for task in tasks:
            task.cancel()
