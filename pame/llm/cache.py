"""Answers on disk, one file each, so that nothing is paid for twice."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from pame.io.atomic import writing
from pame.io.cache import cache_folder
from pame.llm.chat import Answer, Request

FORMAT = 1


class AnswerCache:
    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.folder = cache_folder("llm")
        self.folder.mkdir(parents=True, exist_ok=True)

    def get(self, request: Request) -> Answer | None:
        try:
            entry = json.loads(self._path(request).read_bytes())
            if entry["format"] != FORMAT:
                return None
            return Answer(entry["status"], entry["text"], left_out=tuple(entry.get("left_out", ())))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def put(self, request: Request, answer: Answer) -> None:
        # No lock: a file that a kill or a second writer tore is not JSON, and so is asked for again.
        path = self._path(request)
        path.parent.mkdir(exist_ok=True)
        entry = {"format": FORMAT, "status": answer.status, "text": answer.text}
        with writing(path):
            path.write_text(json.dumps(entry | ({"left_out": answer.left_out} if answer.left_out else {})))

    def _path(self, request: Request) -> Path:
        fields = asdict(request) | {"temperature": float(request.temperature)}
        if not request.history:
            del fields["history"]  # so that the answers stored without that field are found
        digest = hashlib.sha256(json.dumps([self.identity, fields], sort_keys=True).encode()).hexdigest()
        return self.folder / digest[:2] / f"{digest[2:]}.json"
