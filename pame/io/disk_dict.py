"""Remembering something of every item of a file, in memory that does not grow with it."""

import sqlite3
from typing import Any


class DiskDict:
    """Text -> a number or bytes, in a nameless database, which overflows to a temporary file."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE items (key TEXT PRIMARY KEY, value) WITHOUT ROWID")

    def get(self, key: str, default: Any = None) -> Any:
        row = self._database.execute("SELECT value FROM items WHERE key = ?", (key,)).fetchone()
        return row[0] if row else default

    def __setitem__(self, key: str, value: int | bytes) -> None:
        self._database.execute("INSERT OR REPLACE INTO items VALUES (?, ?)", (key, value))

    def close(self) -> None:
        self._database.close()
