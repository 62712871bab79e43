"""What is asked of a chat model and what comes back, wherever the model runs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, cycle
from typing import Literal, Protocol, runtime_checkable

CONCURRENCY = 4  # requests at a time to an endpoint
TIMEOUT = 120  # seconds for each attempt
RETRIES = 5  # further attempts, after a fault that is not the request's

Status = Literal["complete", "cut_off", "empty", "refused", "failed"]

END_OF_THOUGHTS = "</think>"
# Some chat templates put the opening tag in the prompt, so that the answer has only the closing one.
_THOUGHTS = re.compile(r"\A(\s*<think>.*?(</think>|\Z)|((?!<think>).)*?</think>)", re.DOTALL)


@dataclass(frozen=True)
class Request:
    prompt: str
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0  # for several samples, ask with several seeds
    history: tuple[tuple[str, str], ...] = ()  # earlier prompts, each with its answer

    @property
    def messages(self) -> list[dict[str, str]]:
        texts = [*chain.from_iterable(self.history), self.prompt]
        return [{"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), texts)]


@dataclass(frozen=True)
class Answer:
    status: Status
    text: str = ""
    problem: str = ""  # why it failed
    left_out: tuple[str, ...] = ()  # the request's settings that the endpoint would not take

    @staticmethod
    def written(text: str, cut_off: bool) -> "Answer":
        text = text.lstrip() if cut_off else text.strip()  # a final line break shows that a line is whole
        return Answer("cut_off" if cut_off else "complete" if text else "empty", text)

    @property
    def without_thoughts(self) -> str:
        """The text after a model's reasoning, and none if a `<think>` block never ends."""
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
