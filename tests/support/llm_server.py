"""A stand-in for an OpenAI-compatible endpoint, on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Response:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(content, finish_reason="stop", **message):
    message = {"role": "assistant", "content": content} | message
    return Response({"choices": [{"index": 0, "finish_reason": finish_reason, "message": message}]})


def error(status, message="No.", wait_ms=1, **fields):
    return Response({"error": {"message": message} | fields}, status, {"retry-after-ms": str(wait_ms)})


class Server(ThreadingHTTPServer):
    """`respond` takes a prompt, and gives text, a Response, or None to drop the connection."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.respond = lambda prompt: "3"
        self.bodies, self.headers = [], []
        self.rejections = {}  # by the key of a request
        self.closing = threading.Event()

    @property
    def prompts(self):
        return [body["messages"][-1]["content"] for body in self.bodies]

    def respond_in_turn(self, *responses):
        remaining = iter(responses)
        self.respond = lambda prompt: next(remaining)

    def reject(self, *keys, status=400):
        self.rejections = {key: error(status, f"Unsupported parameter: '{key}'.", param=key) for key in keys}

    def hang(self, prompt=None):
        self.closing.wait(60)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        known = self.path == "/v1/chat/completions"
        response = next((own for key, own in self.server.rejections.items() if key in body), None)
        response = response or (self.server.respond(body["messages"][-1]["content"]) if known else error(404))
        if response is None:
            return
        if isinstance(response, str):
            response = completion(response)
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(content)} | response.headers
        with suppress(ConnectionError):  # the client gave up
            self.send_response(response.status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
