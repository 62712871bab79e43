"""A request -> its choices, piece by piece. Whole and streamed answers are both made of these."""

import logging
import os
import re
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from pame.errors import UserError
from pame.frontends.endpoint.errors import ApiError
from pame.frontends.endpoint.messages import PICTURE, SOUND, read_messages
from pame.frontends.endpoint.request import ChatRequest
from pame.frontends.endpoint.stops import StopFilter
from pame.inference.engine import Options
from pame.inference.reply import Reply, Stream
from pame.inference.responder import Responder

SEEDS = 2**32
COLDEST = 0.01  # the lowest temperature that the decoder takes; under it, the likeliest token is chosen
MOST_WARNINGS = 10
_API_WORDS = {"decode.max_steps": "max_tokens", "decode.min_steps": "min_tokens", "decode.": ""}
_API_WORDS |= {name: Path(name).stem for name in (PICTURE, SOUND)}


@dataclass(frozen=True)
class Piece:
    index: int  # of its choice
    text: str
    reply: Reply  # so far, and with any stop sequence
    opens: bool = False
    finish_reason: str | None = None
    warnings: Sequence[str] = ()  # with the one that opens


def write_choices(responder: Responder, asked: ChatRequest) -> Generator[Piece, None, None]:
    """A mistake in the request is raised before the first piece."""
    options, seed = _options(asked), responder.seed if asked.seed is None else asked.seed
    with TemporaryDirectory(prefix="pame-request-") as folder:
        try:
            messages = read_messages(asked.messages, responder.streams, Path(folder))
            for index in range(asked.n):
                options["seed"] = (seed + index) % SEEDS
                with _logged_warnings() as records:
                    stream = responder.stream({"messages": messages}, **options)
                with closing(stream):
                    warnings = [_in_api_words(one.getMessage(), folder) for one in records[:MOST_WARNINGS]]
                    yield Piece(index, "", stream.reply, opens=True, warnings=warnings)
                    # A stop sequence could cut the fixed message short of where it says to find help.
                    yield from _pieces(index, stream, StopFilter(() if stream.reply.crisis else asked.stop))
        except UserError as error:
            raise ApiError(_in_api_words(str(error), folder), code="invalid_value") from None


def _pieces(index: int, stream: Stream, stops: StopFilter) -> Iterator[Piece]:
    for text in stream:
        yield Piece(index, stops.add(text), stream.reply)  # even if empty, as work can end only at a piece
        if stops.stopped:
            break
    yield Piece(index, stops.held, stream.reply)
    reason = "length" if stream.reply.cut_off and not stops.stopped else "stop"
    yield Piece(index, "", stream.reply, finish_reason=reason)


def _options(asked: ChatRequest) -> Options:
    options = cast(Options, asked.model_dump(include=set(Options.__optional_keys__), exclude_none=True))
    options |= {"max_steps": asked.max_tokens or asked.max_completion_tokens, "min_steps": asked.min_tokens}
    if asked.n > 1 or options.keys() & {"temperature", "top_p", "top_k"}:
        options["num_beams"] = 1  # beams would pass over these
    if asked.temperature is not None and asked.temperature < COLDEST:
        options |= {"temperature": 1, "top_p": 0}
    return options


@contextmanager
def _logged_warnings() -> Iterator[list[logging.LogRecord]]:
    """Those of this thread. A client cannot see the server's log."""
    handler, thread, log = BufferingHandler(2**31), threading.get_ident(), logging.getLogger("pame")
    handler.addFilter(lambda record: record.thread == thread and record.levelno >= logging.WARNING)
    log.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        log.removeHandler(handler)


def _in_api_words(message: str, folder: str) -> str:
    message = re.sub("^(Dialogue 1[,:]|Warning:|The options:) ", "", message.replace(folder + os.sep, ""))
    for ours, theirs in _API_WORDS.items():
        message = message.replace(ours, theirs)
    return message
