"""A request's body -> checked fields. What is not named here is refused, and so never reaches the model."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, from_json

from pame.frontends.endpoint.errors import ApiError

MOST_CHOICES, MOST_STOPS, MOST_MESSAGES = 16, 16, 1000
LONGEST_FIELD = 200  # characters of a name, a control or a stop sequence
# What PAME cannot do, with the values that ask for nothing. Many clients send those unbidden.
NEUTRAL: dict[str, list[Any]] = {
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "store": [False],
    "tools": [[]],
    "tool_choice": ["none", "auto"],
    "tool_calls": [[]],
    "functions": [[]],
    "function_call": ["none", "auto"],
}


def _from_base64(text: object) -> bytes:
    try:
        if isinstance(text, str) and (content := base64.b64decode("".join(text.split()), validate=True)):
            return content
    except ValueError:
        pass
    raise ValueError("Give the file's content in base64")


def _from_data_url(url: object) -> bytes:
    if not (isinstance(url, str) and (head := re.match("data:[^,]{0,200};base64,", url))):
        raise ValueError("PAME fetches no address and reads no path. Send data:image/png;base64,CONTENT")
    return _from_base64(url[head.end() :])


def _brief(value: object) -> object:
    if len(str(value)) > LONGEST_FIELD:
        raise ValueError(f"Give at most {LONGEST_FIELD} characters")
    return value


Word = Annotated[str, Field(min_length=1, max_length=LONGEST_FIELD)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Traits = Annotated[Any, AfterValidator(_brief)]  # the Responder knows their forms


class Fields(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
    ignored: ClassVar[tuple[str, ...]] = ()  # as they have no bearing on a reply

    @model_validator(mode="before")
    @classmethod
    def _without_idle(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            raise ValueError("Give an object in braces")
        return {
            key: value
            for key, value in given.items()
            if key not in cls.ignored and value not in (None, *NEUTRAL.get(key, ()))
        }


class Picture(Fields):
    ignored = ("detail",)
    content: Annotated[bytes, BeforeValidator(_from_data_url)] = Field(alias="url")


class Sound(Fields):
    ignored = ("format",)  # the content tells it
    content: Annotated[bytes, BeforeValidator(_from_base64)] = Field(alias="data")


class Part(Fields):
    ignored = ("prompt_cache_breakpoint",)
    type: Literal["text", "image_url", "input_audio"]
    text: str = ""
    image_url: Picture | None = None
    input_audio: Sound | None = None

    @model_validator(mode="after")
    def _holds_its_type(self) -> Self:
        if self.model_fields_set != {"type", self.type}:
            raise ValueError(f"A part of this type holds '{self.type}', and nothing else")
        return self


class Message(Fields):
    ignored = ("annotations",)
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[
        list[Part],
        Field(fail_fast=True, max_length=MOST_MESSAGES),
        BeforeValidator(lambda given: [{"type": "text", "text": given}] if isinstance(given, str) else given),
    ]
    name: Word | None = None


class StreamOptions(Fields):
    ignored = ("include_obfuscation",)
    include_usage: bool = False


class ChatRequest(Fields):
    ignored = (
        *("user", "safety_identifier", "metadata", "service_tier", "parallel_tool_calls"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    )
    model: Word
    messages: Annotated[list[Message], Field(min_length=1, max_length=MOST_MESSAGES, fail_fast=True)]
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    seed: int | None = None
    stop: Annotated[
        list[Word],
        Field(max_length=MOST_STOPS, fail_fast=True),
        BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    ] = []
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    # The rest are PAME's own.
    emotion: Word | None = None
    personality: Traits = None
    intent: Word | None = None
    persona: Traits = None
    replier: Word | None = None
    guidance: float | None = None
    emotion_threshold: float | None = None
    min_tokens: Count | None = None
    top_k: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: Annotated[int, Field(ge=0, lt=2**31)] | None = None

    @model_validator(mode="after")
    def _has_one_limit(self) -> Self:
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("max_tokens and max_completion_tokens differ. Give one of them")
        return self


def read_request(body: bytes | bytearray) -> ChatRequest:
    try:
        return ChatRequest.model_validate(from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False))
    except ValidationError as error:
        raise _refusal(error.errors(include_url=False, include_input=False)[0]) from None
    except ValueError as error:
        raise ApiError(f"The body is not valid JSON in UTF-8: {error}.", code="invalid_json") from None


def _refusal(error: ErrorDetails) -> ApiError:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step:.60}" for step in error["loc"])
    param = "".join(steps).removeprefix(".") or None
    if error["type"] == "extra_forbidden":
        neutral = "".join(f", or give {json.dumps(one)}" for one in NEUTRAL.get(str(error["loc"][-1]), ()))
        message = f"PAME does not support {param}. Leave it out{neutral}."
        return ApiError(message, code="unsupported_parameter", param=param)
    code = "missing_required_parameter" if error["type"] == "missing" else "invalid_value"
    cause = error["msg"].removeprefix("Value error, ")
    return ApiError(f"{param or 'The body'}: {cause}.", code=code, param=param)
