"""Many requests to one chat model: a few at a time, and each only once."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from multiprocessing.pool import ThreadPool

from tqdm import tqdm

from pame.errors import UserError, needing_extra
from pame.llm.cache import AnswerCache
from pame.llm.chat import CONCURRENCY, RETRIES, TIMEOUT, Answer, Backend, Batching, Request, UnavailableError

OUTAGE = 8  # requests in a row that fail in the same way, after which no more are sent
PLAIN_PROMPT = "Say OK."
_WITHOUT = {
    "seed": "Samples cannot be repeated without the cache.",
    "temperature": "It answers at its own, so answers can vary from run to run.",
}

log = logging.getLogger(__name__)


def connect(
    model: str,
    base_url: str | None = None,
    key_env: str | None = None,
    *,
    bits: int | None = None,
    concurrency: int = CONCURRENCY,
    timeout: float = TIMEOUT,
    retries: int = RETRIES,
    cache: bool = True,
) -> "Client":
    """`model` at an OpenAI-compatible `base_url` or, without one, from Hugging Face in this process.

    The only key ever sent is that in the environment variable named `key_env`.
    """
    if bits not in (None, 4):
        raise UserError(f"--bits is {bits}. It can only be 4.")
    if base_url is not None:
        if bits:
            raise UserError("--bits is for a local model. Leave out it or --base-url.")
        with needing_extra("llm"):
            from pame.llm.endpoint import Endpoint

        return Client(Endpoint(model, base_url, key_env, concurrency, timeout, retries), cache)
    if key_env is not None:
        raise UserError("--key-env is for an endpoint. Give its address as --base-url.")
    from pame.llm.local import LocalModel

    return Client(LocalModel(model, bits), cache)


class Client:
    def __init__(self, backend: Backend, cache: bool = True) -> None:
        self.backend = backend
        self.cache = AnswerCache(backend.identity) if cache else None  # for texts that must leave no trace
        self.left_out: set[str] = set()  # the settings that any of its answers was written without

    def ask(self, requests: Sequence[Request]) -> list[Answer]:
        """An answer for each request, in order. All but the failed ones are cached as they arrive."""
        distinct = dict.fromkeys(requests)
        cached = {request: self.cache.get(request) for request in distinct} if self.cache else {}
        answers = {request: answer for request, answer in cached.items() if answer}
        new = [request for request in distinct if request not in answers]
        level = logging.INFO if len(distinct) > 1 else logging.DEBUG
        log.log(level, "Answers: %d in the cache, %d to ask for.", len(answers), len(new))
        arriving = _Batch(self.backend, self.cache).answers(new)
        answers.update(iter(tqdm(arriving, "Asking", len(new), leave=False, unit="answer", disable=None)))
        for name in sorted({name for answer in answers.values() for name in answer.left_out} - self.left_out):
            self.left_out.add(name)
            warning = "Warning: %s takes no `%s`, so that was left out. %s"
            log.warning(warning, self.backend.model_name, name, _WITHOUT[name])
        return [answers[request] for request in requests]


class _Batch:
    def __init__(self, backend: Backend, cache: AnswerCache | None) -> None:
        self.backend, self.cache = backend, cache
        self.unavailable = self.rejected = 0  # in a row
        self.stopped = ""  # why no more requests are sent

    def answers(self, requests: list[Request]) -> Iterator[tuple[Request, Answer]]:
        if not requests:
            return
        if isinstance(self.backend, Batching):
            for request, answer in self.backend.answers(requests):
                self._keep(request, answer)
                yield request, answer
            return
        # Unlike an executor's, these threads are daemons, so Ctrl-C does not wait for a silent server.
        with ThreadPool(self.backend.concurrency) as pool:
            yield from pool.imap_unordered(lambda request: (request, self._answer(request)), requests)

    def _keep(self, request: Request, answer: Answer) -> None:
        if self.cache and answer.status != "failed":
            self.cache.put(request, answer)

    def _answer(self, request: Request) -> Answer:
        if self.stopped:
            return Answer("failed", problem=self.stopped)
        try:
            answer = self.backend.answer(request)
            self.unavailable = 0
            self._keep(request, answer)
            self.rejected = self.rejected + 1 if answer.status == "failed" else 0
            if self.rejected >= OUTAGE:
                self._stop_unless_prompts_are_at_fault(request)
            return answer
        except UnavailableError as error:
            self.unavailable += 1
            if self.unavailable >= OUTAGE:
                self.stopped = f"Not sent, after {OUTAGE} failures in a row: {error}"
            return Answer("failed", problem=str(error))
        except Exception:
            self.stopped = "Not sent, after an error."
            raise

    def _stop_unless_prompts_are_at_fault(self, request: Request) -> None:
        """A run of over-long prompts must not bar the way to those after it, in this and every rerun."""
        self.rejected = 0
        plain = self.backend.answer(replace(request, prompt=PLAIN_PROMPT, history=()))
        if plain.status == "failed":
            self.stopped = f"Not sent, after {OUTAGE} rejections in a row: {plain.problem}"
