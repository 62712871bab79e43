"""`pame serve`. Gradio's `launch` is not used, so there is no share link to turn on."""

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

from pame.errors import UserError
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
    responder: Responder, rewriter: Rewriter, listener: socket.socket, announce: Callable[[str], None]
) -> None:
    """Until Ctrl-C or SIGTERM, which also delete the uploads."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="pame-uploads-") as folder, suppress(KeyboardInterrupt):
        uploads = Path(folder).resolve()
        os.environ["GRADIO_TEMP_DIR"] = str(uploads)
        app = gr.mount_gradio_app(
            FastAPI(openapi_url=None),
            build_page(responder, rewriter, uploads),
            "/",
            theme=gr.themes.Soft(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            css=(resources.files("pame.frontends.web") / "page.css").read_text(),
            footer_links=[],
            max_file_size=f"{MOST_MEGABYTES}mb",
            run_history=False,
            ssr_mode=False,
            mcp_server=False,
        )
        host, port, *_ = listener.getsockname()
        announce(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        # An open page holds a connection for good, so shutting down cannot wait for it.
        config = uvicorn.Config(
            Gate(app, uploads), log_level="critical", ws="none", timeout_graceful_shutdown=1
        )
        uvicorn.Server(config).run([listener])
