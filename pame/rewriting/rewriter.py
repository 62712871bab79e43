"""Sentences -> more empathetic ones, through a chat model."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypeVar

from pame.errors import UserError
from pame.io.paths import Name, with_home
from pame.io.text import clean_text
from pame.llm.chat import CONCURRENCY, RETRIES, TIMEOUT, Answer, Request
from pame.llm.client import Client, connect
from pame.rewriting import methods
from pame.rewriting.bank import Bank
from pame.rewriting.choosing import ADDED, Candidate, choose
from pame.rewriting.courtesy import drops_a_word, sentences
from pame.rewriting.prompting import Prompts
from pame.rewriting.refusals import carries_meaning, declines
from pame.rewriting.rewrite import Rewrite, declined, read_answer
from pame.sentence_models import defaults
from pame.sentence_models.acts import known_act

if TYPE_CHECKING:
    from pame.rewriting.guard import Guard
    from pame.sentence_models.entailment import Entailment
    from pame.sentence_models.trained import ActClassifier

LONGEST = 2000  # characters, which the raters can still read whole
SAMPLING_TEMPERATURE = 0.8
MOST_CANDIDATES = 64

Model = TypeVar("Model")

log = logging.getLogger(__name__)


@dataclass
class Rewriter:
    """Each model is loaded when it is first needed. Threads may share it only if it has a `base_url`."""

    model: str = methods.CHAT_MODEL
    method: str | None = None
    _: KW_ONLY
    base_url: str | None = None
    key_env: str | None = None
    bits: int | None = None
    max_tokens: int | None = None
    bank: Name | None = None
    prompts: Name | None = None
    classifier: Name = defaults.CLASSIFIER
    act_threshold: float = defaults.ACT_THRESHOLD
    scorer: Name = defaults.SCORER
    candidates: int = methods.CANDIDATES
    least_similarity: float = methods.LEAST_SIMILARITY
    meaning_model: Name = defaults.MEANING_MODEL
    name_model: Name = defaults.NAME_MODEL
    entailment_model: Name = defaults.GUARD_ENTAILMENT
    seed: int = 0
    concurrency: int = CONCURRENCY
    timeout: float = TIMEOUT
    retries: int = RETRIES
    cache: bool = True

    def __post_init__(self) -> None:
        self._raters_lock = threading.Lock()  # their tokenizers cannot be shared
        self._method = None if self.method is None else methods.known_method(self.method)
        self._bank = Bank.load() if self.bank is None else Bank.load(with_home(self.bank))
        self._prompts = Prompts(None if self.prompts is None else with_home(self.prompts))
        if not 1 <= self.candidates <= MOST_CANDIDATES:
            raise UserError(f"candidates is {self.candidates}, and must be from 1 to {MOST_CANDIDATES}.")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise UserError(f"max_tokens is {self.max_tokens}, and must be at least 1.")

    def rewrite(self, text: str, act: str | None = None, *, guard: bool | None = None) -> Rewrite:
        """`act` takes the classifier's place. The guard is on by default, unless a method was named."""
        if problem := _problem(text):
            raise UserError(problem)
        return self.rewrite_many([text], [act], guard=guard)[0]

    def rewrite_many(
        self, texts: Iterable[str], acts: Iterable[str | None] | None = None, *, guard: bool | None = None
    ) -> list[Rewrite]:
        """One for each text, in order. A text that is empty or too long is marked as failed."""
        if isinstance(texts, str) or isinstance(acts, str):
            raise UserError("rewrite_many takes a list of texts, and one of acts. For one, call rewrite.")
        texts = list(texts)
        given = [None] * len(texts) if acts is None else [*map(_given_act, acts)]
        if len(given) != len(texts):
            raise UserError(
                f"There are {len(texts)} texts and {len(given)} acts. Give None for an unknown act."
            )
        rows = [self._begun(text, act) for text, act in zip(texts, given, strict=True)]
        sound = [row for row in rows if not row.reason]
        guard = self.method is None if guard is None else guard
        with self._raters_lock:
            chooser = self._guard if guard else None  # to name a missing rater before anything is paid
            sound = self._with_acts(sound)
        done = iter(self._chosen(chooser, sound) if chooser else (row[0] for row in self._drafts(sound, [0])))
        return [row if row.reason else next(done) for row in rows]

    def load_guarded(self) -> Self:
        """Load what a guarded rewrite needs now, to name a mistake before other work is done."""
        _ = self._guard, self._client
        return self

    def _begun(self, text: str, act: str | None) -> Rewrite:
        own = self._prompts.replaced
        is_for_target = methods.WITH_BANK in own and not any(name.startswith(methods.SENDER) for name in own)
        usual = methods.WITH_BANK if is_for_target or self.bank is not None else methods.SENDER
        method = self._method or methods.METHODS[methods.WITH_ACT if act else usual]
        return Rewrite(text, None, "failed", method.name, act if method.by_act else None, _problem(text))

    def _with_acts(self, rows: Sequence[Rewrite]) -> list[Rewrite]:
        unknown = [row.source for row in rows if methods.METHODS[row.method].by_act and not row.act]
        if not unknown:
            return list(rows)
        found = dict(zip(unknown, self._classifier.acts([*map(clean_text, unknown)]), strict=True))
        return [row if row.act else replace(row, act=found[row.source]) for row in rows]

    def _chosen(self, guard: "Guard", rows: Sequence[Rewrite]) -> list[Rewrite]:
        """Without a scorer the first that passes wins, so each draft is written only where none has."""
        numbers = list(range(self.candidates))
        candidates: list[list[Candidate]] = [[] for _ in rows]
        for batch in [numbers] if guard.scorer else [[number] for number in numbers]:
            unmet = [n for n, row in enumerate(candidates) if not any(one.passes for one in row)]
            if unmet:
                judged = self._judged(guard, self._drafts([rows[n] for n in unmet], batch))
                for n, row in zip(unmet, judged, strict=True):
                    candidates[n] += [self._trimmed(guard, one) for one in row]
        return [*map(choose, candidates)]

    def _trimmed(self, guard: "Guard", candidate: Candidate) -> Candidate:
        """A model likes to close a sound draft with an offer of its own. Without that, it may pass."""
        *kept, _ = sentences(candidate.draft.rewrite or "")
        shorter = replace(candidate.draft, rewrite=" ".join(kept))
        if not kept or ADDED not in candidate.faults or shorter.rewrite == clean_text(shorter.source):
            return candidate
        [[trimmed]] = self._judged(guard, [[shorter]])
        return trimmed if trimmed.passes else candidate

    def _judged(self, guard: "Guard", drafts: Sequence[Sequence[Rewrite]]) -> list[list[Candidate]]:
        whole = [draft for row in drafts for draft in row if draft.status == "rewritten"]
        with self._raters_lock:
            judgements = guard.judge([one.source for one in whole], [one.rewrite or "" for one in whole])
        judged = {}
        for draft, (faults, gain) in zip(whole, judgements, strict=True):
            is_sender = draft.method == methods.SENDER  # the other methods ask for new words
            if (
                is_sender
                and not faults
                and drops_a_word(clean_text(draft.source), clean_text(draft.rewrite or ""))
            ):
                faults = ("dropped a word",)
            judged[draft] = Candidate(draft, faults, gain)
        return [[judged.get(draft) or Candidate.unusable(draft) for draft in row] for row in drafts]

    def _drafts(self, rows: Sequence[Rewrite], numbers: Sequence[int]) -> list[list[Rewrite]]:
        requests = [self._request(row, number) for row in rows for number in numbers]
        answered = zip(requests, self._client.ask(requests) if requests else (), strict=True)
        return [[self._answered(row, *next(answered)) for _ in numbers] for row in rows]

    def _request(self, row: Rewrite, number: int) -> Request:
        """For a draft by its number. Each prompt's first is at temperature 0, and the rest are sampled."""
        text, method = clean_text(row.source), methods.METHODS[row.method]
        prompts = [self._prompts.rewriting(method, text, row.act, self._bank)]
        if method.name == methods.SENDER:  # asked the same again, a small model only strays further
            prompts += self._prompts.retries(text)
        limit, history = self.max_tokens or 64 + len(text.encode()) // 3, self._prompts.history(method)
        if number < len(prompts):
            return Request(prompts[number], limit, history=history)
        return Request(
            prompts[-1], limit, SAMPLING_TEMPERATURE, self.seed * MOST_CANDIDATES + number, history
        )

    def _answered(self, row: Rewrite, request: Request, answer: Answer) -> Rewrite:
        method = methods.METHODS[row.method]
        shown = self._bank.examples(row.act) if method.shots else self._prompts.turn_examples(method)
        text, status, reason = read_answer(answer, row.source, shown, request.prompt)
        if text and status != "kept" and self._is_refusal(text, row.source):
            return replace(row, status="refused", reason=declined(text))
        return replace(row, rewrite=text, status=status, reason=reason)

    def _is_refusal(self, text: str, source: str) -> bool:
        """An answer that says no is one, unless it can be shown to carry the source's meaning."""
        if not declines(text):
            return False
        with self._raters_lock:
            return not (self._entailment and carries_meaning(self._entailment, text, source))

    @cached_property
    def _client(self) -> Client:
        where = os.fspath(self.model), self.base_url, self.key_env
        return connect(
            *where,
            bits=self.bits,
            concurrency=self.concurrency,
            timeout=self.timeout,
            retries=self.retries,
            cache=self.cache,
        )

    @cached_property
    def _classifier(self) -> "ActClassifier":
        from pame.sentence_models.trained import ActClassifier

        return ActClassifier(self.classifier, self.act_threshold)

    @cached_property
    def _entailment(self) -> "Entailment | None":
        from pame.sentence_models.entailment import Entailment

        return _optional("entailment", self.entailment_model, defaults.GUARD_ENTAILMENT, Entailment)

    @cached_property
    def _guard(self) -> "Guard":
        from pame.rewriting.guard import Guard
        from pame.sentence_models.meaning import NameFinder, Similarity
        from pame.sentence_models.trained import EmpathyScorer

        return Guard(
            _optional("empathy", self.scorer, defaults.SCORER, EmpathyScorer),
            _optional("the dialog act", self.classifier, defaults.CLASSIFIER, lambda _: self._classifier),
            self._entailment,
            Similarity(self.meaning_model),
            NameFinder(self.name_model),
            self.least_similarity,
        )


def _optional(check: str, name: Name, default: str, load: Callable[[Name], Model]) -> Model | None:
    """The guard goes without a default model that cannot be had, but not without one that the user named."""
    if os.fspath(name).lower() == defaults.NO_MODEL:
        return None
    try:
        return load(name)
    except UserError as error:
        if name != default:
            raise
        log.warning("Warning: the rewriter does not check %s. %s", check, error)
        return None


def _given_act(act: object) -> str | None:
    return known_act("act", str(act)) if act and act == act else None  # NaN is a data frame's empty cell


def _problem(text: str) -> str | None:
    if not isinstance(text, str):
        return f"The text is a {type(text).__name__}, and not a string."
    if len(text) > LONGEST:
        return f"The text has {len(text):,} characters, over the limit of {LONGEST:,}. Split it."
    return None if clean_text(text) else "The text is empty."
