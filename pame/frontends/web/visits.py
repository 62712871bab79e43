"""Each visitor's conversation. It outlives a connection, as Gradio reloads the page after losing one."""

import secrets
import threading
import time
from dataclasses import dataclass, field

from pame.inference.conversation import Conversation
from pame.inference.reply import Reply

IDLE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Exchange:
    message: str
    thumbnail: str | None
    reply: Reply
    emotions: dict[str, float] = field(default_factory=dict)  # of the message, without those before it
    stated_letters: str = ""  # of the visitor's type


@dataclass
class Visit:
    conversation: Conversation | None = None
    exchanges: list[Exchange] = field(default_factory=list)
    asked: int = 0  # how many turns the last reply answered
    receipt: str = ""  # new with each exchange, so that the browser can tell whether its message got here
    replaces_a_lost_one: bool = False
    is_ending: bool = False
    last_used: float = 0.0

    def add(self, exchange: Exchange, asked: int) -> None:
        self.exchanges.append(exchange)
        self.asked, self.receipt = asked, secrets.token_hex(8)


@dataclass
class Session:
    """Gradio keeps one for each loading of the page, and each client."""

    key: str = ""  # of its visit. A browser's tab brings the same one each time


class Visits:
    def __init__(self) -> None:
        self._by_key: dict[str, Visit] = {}
        self._lock = threading.Lock()

    def of(self, session: Session, anew: bool = False) -> Visit:
        with self._lock:
            now, session.key = time.time(), session.key or secrets.token_hex(16)
            self._by_key = {
                k: kept for k, kept in self._by_key.items() if now - kept.last_used < IDLE_SECONDS
            }
            if anew or session.key not in self._by_key:
                self._by_key[session.key] = Visit()
            self._by_key[session.key].last_used = now
            return self._by_key[session.key]
