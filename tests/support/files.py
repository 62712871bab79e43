"""The repository's root, and JSON Lines."""

import json
from pathlib import Path

ROOT = Path(__file__).parents[2]


def parse_lines(text):
    """Only a newline ends a row: `splitlines` would also cut at separators that a reply may hold."""
    return [json.loads(line) for line in text.removesuffix("\n").split("\n")] if text else []


def read_lines(path):
    return parse_lines(Path(path).read_text(encoding="utf-8"))


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
