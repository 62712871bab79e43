"""What is asked of a chat model and what comes back, wherever the model runs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

CONCURRENCY = 4  # requests at a time to an endpoint
TIMEOUT = 120  # seconds for each attempt

Status = Literal["complete", "cut_off", "empty", "refused", "failed"]

_THOUGHTS = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Request:
    prompt: str
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0  # for several samples, ask with several seeds


@dataclass(frozen=True)
class Answer:
    status: Status
    text: str = ""
    problem: str = ""  # why it failed

    @staticmethod
    def written(text: str, cut_off: bool) -> "Answer":
        text = text.lstrip() if cut_off else text.strip()  # a final line break shows that a line is whole
        return Answer("cut_off" if cut_off else "complete" if text else "empty", text)

    @property
    def without_thoughts(self) -> str:
        """The text after a reasoning model's opening `<think>` block, and none if that never ends."""
        return _THOUGHTS.sub("", self.text).lstrip()


class UnavailableError(Exception):
    """A failure that is not the request's fault, and so is likely to meet the next one too."""


class Backend(Protocol):
    model_name: str
    url: str | None  # none in this process
    identity: str  # differs whenever answers may; holds no secret
    concurrency: int

    def answer(self, request: Request) -> Answer:
        """Raises UserError for what no request can get past, such as a wrong key."""


@runtime_checkable
class Batching(Protocol):
    """A backend that is quicker with all the requests in hand."""

    def answers(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Answer]]: ...
