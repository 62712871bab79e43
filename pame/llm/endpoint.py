"""A chat model behind an OpenAI-compatible endpoint. The openai library retries, and obeys Retry-After."""

import json
import os
import re
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import openai
from ftfy.fixes import fix_surrogates

from pame.errors import UserError
from pame.llm.chat import Answer, Request, UnavailableError

EXAMPLE = "http://127.0.0.1:8080/v1"
PLAIN_HEADERS = ("accept", "accept-encoding", "content-length", "content-type", "host", "user-agent")
SHORTEST_SECRET = 8  # characters; a shorter key is a placeholder, which may well be a word of an answer
LONGEST_QUOTE = 300  # characters of a server's complaint
# The settings that some models reject, each with the word by which their complaint is known.
REJECTED = {"max_tokens": "max_completion_tokens", "seed": "seed", "temperature": "temperature"}


class Endpoint:
    url: str | None

    def __init__(
        self, model: str, base_url: str, key_env: str | None, concurrency: int, timeout: float, retries: int
    ) -> None:
        self.model_name, self.url, self.key_env = model, _checked_url(base_url), key_env
        self.concurrency, self.timeout = concurrency, timeout
        self.identity = json.dumps([self.url, model])
        self._key = "" if key_env is None else _read_key(key_env)
        self._rejected: frozenset[str] = frozenset()
        # A redirect would take the dialogues to an address that the user did not name.
        http = openai.DefaultHttpxClient(follow_redirects=False, event_hooks={"request": [self._sign]})
        self._api = openai.OpenAI(
            base_url=self.url, api_key="unused", timeout=timeout, max_retries=retries, http_client=http
        )

    def answer(self, request: Request) -> Answer:
        try:
            return self._ask(request, self._rejected)
        except openai.APITimeoutError:
            raise UnavailableError(
                f"No answer within {self.timeout:g} s. Raise --timeout, or lower --concurrency."
            ) from None
        except openai.APIConnectionError as error:
            reason = self._quote(str(error.__cause__ or error))
            raise UnavailableError(
                f"Cannot reach {self.url}: {reason}. Check --base-url, and that the server runs."
            ) from None
        except openai.APIStatusError as error:
            return self._explain(error)

    def _sign(self, request: Any) -> None:
        """The library fills headers from OPENAI_* variables, whichever server it talks to."""
        for name in [name for name in request.headers if name.lower() not in PLAIN_HEADERS]:
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    def _ask(self, request: Request, rejected: frozenset[str]) -> Answer:
        """Asks again without each setting that the server complains of."""
        wanted = {"temperature": request.temperature, "max_tokens": request.max_tokens}
        wanted |= {"seed": request.seed} if request.temperature else {}
        settings = {name: value for name, value in wanted.items() if name not in rejected}
        if "max_tokens" in rejected:  # not sooner, as some servers ignore the newer name without a word
            settings["max_completion_tokens"] = request.max_tokens
        body = {"model": self.model_name, "messages": request.messages}
        try:
            # As bytes, since the library's own types let any malformed answer through.
            content = self._api.post("/chat/completions", body=body | settings, cast_to=bytes)
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            words = re.findall(r"\w+", error.message.lower())
            for name, word in REJECTED.items():
                if name in settings and word in words:
                    return self._ask(request, rejected | {name})
            raise
        self._rejected |= rejected  # only now, as a complaint may merely quote a prompt with such a word
        left_out = rejected.intersection(wanted) - {"max_tokens"}
        return replace(self._read(content), left_out=tuple(sorted(left_out)))

    def _read(self, body: bytes) -> Answer:
        try:
            choice = json.loads(body)["choices"][0]
            message, reason = choice.get("message") or {}, choice.get("finish_reason")
            if message.get("refusal") or reason == "content_filter":
                return Answer("refused", self._clean(message.get("refusal") or ""))
            text = self._clean(choice["message"].get("content") or "")
            return Answer.written(text, cut_off=reason == "length")
        except (ValueError, LookupError, TypeError, AttributeError):
            quote = self._quote(body.decode(errors="replace"))
            raise UnavailableError(
                f"{self.url} sent no chat completion, but: {quote}. Check --base-url."
            ) from None

    def _explain(self, error: openai.APIStatusError) -> Answer:
        code = error.status_code
        if code in (401, 403):  # not quoted, as servers repeat parts of the key
            cure = (
                f"Check the key in {self.key_env}, and that it may use {self.model_name}."
                if self._key
                else "No key was sent. Name the variable that holds one, as in --key-env OPENAI_API_KEY."
            )
            raise UserError(f"{self.url} denied access (HTTP {code}). {cure}") from None
        complaint = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        problem = f"{self.url} answered HTTP {code}: {self._quote(str(complaint or ''))}."
        if code < 400 or code in (404, 405):
            raise UserError(f"{problem} Check --model, and --base-url, which often ends in /v1.") from None
        if code == 429:
            raise UnavailableError(f"{problem} Lower --concurrency, or check the account's quota.") from None
        if code >= 500 or code in (408, 409):
            raise UnavailableError(f"{problem} Try again later.") from None
        if error.code == "content_filter":
            return Answer("refused")
        return Answer("failed", problem=problem)

    def _clean(self, text: str) -> str:
        """Without the key, or half a character, which JSON can spell and no file or page can hold."""
        text = fix_surrogates(text)
        return text.replace(self._key, "[key]") if len(self._key) >= SHORTEST_SECRET else text

    def _quote(self, text: str) -> str:
        printable = "".join(letter if letter.isprintable() else " " for letter in self._clean(text))
        return " ".join(printable.split())[:LONGEST_QUOTE].rstrip(".") or "no reason given"


def _checked_url(base_url: str) -> str:
    """The messages do not repeat it, as it may hold a secret."""
    try:
        parts = urlsplit(base_url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not base_url.isprintable() or " " in base_url:
        raise UserError(f"--base-url is not a web address. Write it like {EXAMPLE}")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise UserError("--base-url has a password or a query. Remove it, and give any key by --key-env.")
    return base_url.rstrip("/")


def _read_key(name: str) -> str:
    if not (key := os.environ.get(name, "").strip()):  # `name` is not repeated, as it may be the key itself
        raise UserError(
            "The variable that --key-env names is unset or empty. "
            "Export the key, and give the variable's name, as in --key-env OPENAI_API_KEY."
        )
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"{name} has a line break or a character that no key has. Export the key again.")
    return key
