"""`pame serve`: the page and the endpoint. Without Gradio's `launch`, there is no share link to turn on."""

import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory

import gradio as gr
import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from pame.errors import UserError
from pame.frontends.endpoint.access import Access
from pame.frontends.endpoint.app import ROOT, Endpoint
from pame.frontends.model_queue import ModelQueue
from pame.frontends.web.gate import Gate
from pame.frontends.web.page import build_page
from pame.frontends.web.uploads import MOST_MEGABYTES
from pame.inference.responder import Responder
from pame.rewriting.rewriter import Rewriter


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --port or --host."
        ) from None


def serve(
    responder: Responder,
    rewriter: Rewriter | None,
    name: str,
    access: Access,
    listener: socket.socket,
    announce: Callable[[str], None],
) -> None:
    """Until Ctrl-C or SIGTERM, which also delete the uploads. Without a `rewriter` there is no page."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="pame-uploads-") as folder, suppress(KeyboardInterrupt):
        queue = ModelQueue()
        app: ASGIApp = Endpoint(responder, queue, name, access)
        if rewriter:
            app = _side_by_side(app, _page(responder, rewriter, queue, Path(folder).resolve()))
        host, port, *_ = listener.getsockname()
        announce(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        config = uvicorn.Config(
            app,
            log_level="critical",
            ws="none",
            lifespan="auto" if rewriter else "off",
            timeout_graceful_shutdown=1,  # an open page holds a connection for good
        )
        uvicorn.Server(config).run([listener])


def _page(responder: Responder, rewriter: Rewriter, queue: ModelQueue, uploads: Path) -> ASGIApp:
    os.environ["GRADIO_TEMP_DIR"] = str(uploads)
    files = resources.files("pame.frontends.web")
    app = gr.mount_gradio_app(
        FastAPI(openapi_url=None),
        build_page(responder, rewriter, queue, uploads),
        "/",
        theme=gr.themes.Soft(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=(files / "page.css").read_text(),
        head=f"<script>{(files / 'page.js').read_text()}</script>",
        footer_links=[],
        max_file_size=f"{MOST_MEGABYTES}mb",
        run_history=False,
        ssr_mode=False,
        mcp_server=False,
    )
    return Gate(app, uploads)


def _side_by_side(endpoint: ASGIApp, page: ASGIApp) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        is_for_endpoint = f"{scope.get('path')}/".startswith(f"{ROOT}/")
        await (endpoint if is_for_endpoint else page)(scope, receive, send)

    return app
