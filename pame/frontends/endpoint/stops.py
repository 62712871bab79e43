"""Ending a growing text at a stop sequence, which may arrive in several pieces."""

from collections.abc import Sequence


class StopFilter:
    def __init__(self, stops: Sequence[str]) -> None:
        self.stops, self.stopped = stops, False
        self.held = ""  # what may yet turn out to open a stop sequence

    def add(self, piece: str) -> str:
        """The further text that is now sure to lie before any stop sequence."""
        text = self.held + piece
        if starts := [text.index(stop) for stop in self.stops if stop in text]:
            self.stopped, self.held = True, ""
            return text[: min(starts)]
        openings = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self.stops))
        sure = next(openings, len(text))
        self.held = text[sure:]
        return text[:sure]
