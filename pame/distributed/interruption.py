"""Signals that ask a run to stop. They are only noted, since a handler may run in the middle of a step."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from pame.distributed import ranks

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class Stopped(SystemExit):
    """Raised on every rank once the run is saved. The exit status is the signal's, as a shell gives it."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.signal = signal.Signals(number)


class Interruption:
    def __init__(self) -> None:
        self.received = 0

    @contextmanager
    def noting(self) -> Iterator[None]:
        hang_up = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []  # nohup
        numbers = (*SIGNALS, *hang_up) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def agreed(self) -> int:
        """A signal that any rank has had, or 0."""
        return max(ranks.gather(self.received))

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self.received == signal.SIGINT:
            raise SystemExit(128 + number)
        self.received = number
        if number == signal.SIGINT and ranks.is_leader():
            # Not through a stream, whose buffer the interrupted code may be using.
            os.write(2, b"\nSaving after this step. Press Ctrl-C again to quit without saving.\n")
