"""Pieces -> a chat completion, or its chunks as server-sent events."""

import json
import time
import uuid
from collections.abc import AsyncIterator, Iterable
from typing import Any

from pame.frontends.caution import FIXED
from pame.frontends.endpoint.choices import Piece
from pame.frontends.endpoint.errors import for_client
from pame.frontends.endpoint.request import ChatRequest

Json = dict[str, Any]
PERCEIVED = ("emotion", "emotion_probabilities", "personality", "personality_probabilities", "streams")


async def whole(asked: ChatRequest, first: Piece, rest: AsyncIterator[Piece]) -> Json:
    pieces = [piece async for piece in rest]
    ends, choices = [piece for piece in pieces if piece.finish_reason], []
    for end in ends:
        text = "".join(piece.text for piece in pieces if piece.index == end.index)
        choices.append(_choice(end, message={"role": "assistant", "content": text, "refusal": None}))
    return _head(asked, "chat.completion") | {"choices": choices, "usage": _usage(ends)} | _extras(first)


async def events(asked: ChatRequest, first: Piece, rest: AsyncIterator[Piece]) -> AsyncIterator[str]:
    with_usage = asked.stream_options.include_usage
    head = _head(asked, "chat.completion.chunk") | ({"usage": None} if with_usage else {})
    ends = []
    yield _event(head | {"choices": [_delta(first)]} | _extras(first))
    try:
        async for piece in rest:
            if piece.finish_reason:
                ends.append(piece)
            if piece.text or piece.opens or piece.finish_reason:
                yield _event(head | {"choices": [_delta(piece)]})
    except Exception as error:  # too late for a status
        yield _event(for_client(error).body)
        return
    if with_usage:
        yield _event(head | {"choices": [], "usage": _usage(ends)})
    yield "data: [DONE]\n\n"


def _head(asked: ChatRequest, kind: str) -> Json:
    id = f"chatcmpl-{uuid.uuid4().hex}"
    return {"id": id, "object": kind, "created": int(time.time()), "model": asked.model}


def _choice(piece: Piece, **fields: Json) -> Json:
    return {"index": piece.index, **fields, "logprobs": None, "finish_reason": piece.finish_reason}


def _delta(piece: Piece) -> Json:
    role = {"role": "assistant"} if piece.opens else {}
    return _choice(piece, delta={} if piece.finish_reason else role | {"content": piece.text})


def _extras(first: Piece) -> Json:
    """They are the same for every choice."""
    perceived = {name: getattr(first.reply, name) for name in PERCEIVED}
    return perceived | {
        "controls": first.reply.controls,
        "crisis": first.reply.crisis,
        "warnings": [FIXED, *first.warnings] if first.reply.crisis else first.warnings,
    }


def _usage(ends: Iterable[Piece]) -> Json:
    replies = [piece.reply for piece in ends]
    prompt, written = replies[0].prompt_tokens, sum(reply.completion_tokens for reply in replies)
    return {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}


def _event(data: Json) -> str:
    """In ASCII, as some clients would end a line at a Unicode separator."""
    return f"data: {json.dumps(data)}\n\n"
