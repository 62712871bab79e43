"""What the real W&B client wrote offline, and a server on loopback for it to be online with."""

import gzip
import json
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7  # LevelDB's log, after a header of W&B's own that is as long as a chunk's


def records(path):
    data, at, pending = Path(path).read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if (room := BLOCK - at % BLOCK) < HEADER:
            at += room
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + HEADER : at + HEADER + size]
        at += HEADER + size
        if kind in (1, 4) and at <= len(data):  # a whole record, or its last part
            yield Record.FromString(pending)
            pending = b""


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


class Segment:
    """The one offline segment in a run's folder."""

    def __init__(self, run):
        (path,) = Path(run).glob("wandb/offline-run-*/*.wandb")
        self.folder, self.records = path.parent, list(records(path))
        self.run = self.all("run")[0]
        self.config = as_dict(self.run.config.update)
        self.history = [as_dict(row.item) | {"_step": row.step.num} for row in self.all("history")]

    def all(self, kind):
        return [getattr(record, kind) for record in self.records if record.HasField(kind)]

    def tables(self, key):
        paths = {row["_step"]: row[f"{key}.path"] for row in self.history if f"{key}.path" in row}
        tables = {
            step: json.loads((self.folder / "files" / path).read_text()) for step, path in paths.items()
        }
        return {
            step: [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
            for step, table in tables.items()
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.server.is_down == "silent":
            time.sleep(0.05)
        if self.server.is_down:
            return self.send_error(503)
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        answer = {}
        if self.path.endswith("/file_stream"):
            self.server.stream(self.path.split("/")[-2], json.loads(body))
        elif self.path == "/graphql" and body:
            answer = {"data": self.server.answer(**json.loads(body))}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content := json.dumps(answer).encode())))
        self.end_headers()
        return self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """As much of W&B's API as creating, resuming and logging to a run takes, and an agent's share of it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.is_down = f"http://127.0.0.1:{self.server_port}", False
        self.history, self.summary, self.sweep, self.commands = {}, {}, {}, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stream(self, run, request):
        if lines := request.get("files", {}).get("wandb-history.jsonl"):
            self.history[run][lines["offset"] :] = map(json.loads, lines["content"])
        if lines := request.get("files", {}).get("wandb-summary.json"):
            self.summary[run] = json.loads(lines["content"][-1])

    def answer(self, query, variables=None, **_):
        variables = variables or {}
        project = {"id": "p", "name": "pame", "entity": {"id": "e", "name": "team"}}
        if "upsertBucket" in query:
            name = variables.get("name") or variables["id"]
            self.history.setdefault(name, [])
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}
        if "RunResumeStatus" in query:
            return {"model": project | {"bucket": self._status(variables["name"])}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/file"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        if "query ArtifactType" in query:
            return {"project": None}
        if "createArtifact(" in query:  # as if it had the same one already
            artifact = {"id": "a", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
            return {"createArtifact": {"artifact": artifact}}
        if "createAgent" in query:
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "agentHeartbeat" in query:
            commands, self.commands = self.commands, []
            return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        if "sweep(" in query:
            sweep = {"id": "s", "name": "s", "state": "RUNNING", "config": json.dumps(self.sweep)}
            return {"project": {"sweep": sweep | {"runs": {"edges": []}}}}
        return {"viewer": {"id": "u", "entity": "team", "username": "user", "teams": {"edges": []}}}

    def _status(self, name):
        if (rows := self.history.get(name)) is None:
            return None
        status = {"id": name, "name": name, "config": "{}", "summaryMetrics": "{}", "eventsTail": "[]"}
        status |= {"historyLineCount": len(rows), "eventsLineCount": 0, "logLineCount": 0, "tags": []}
        return status | {"historyTail": json.dumps([*map(json.dumps, rows[-1:])]), "wandbConfig": '{"t": 1}'}
