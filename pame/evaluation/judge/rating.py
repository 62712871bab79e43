"""One system's replies, rated from 1 to 5."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from pame.evaluation.judge.items import Item
from pame.evaluation.judge.prompts import ASPECTS, prompt
from pame.evaluation.judge.verdicts import RATING, Reading, read_verdict
from pame.llm.chat import Request
from pame.llm.client import Client


@dataclass(frozen=True)
class Rating:
    id: str
    aspect: str
    score: int | None
    readings: tuple[Reading]


@dataclass(frozen=True)
class RatingSummary:
    rated: int
    mean: float | None
    standard_error: float | None
    missing: dict[str, int]  # replies without a score, by reason


def rate(items: Sequence[Item], client: Client, max_tokens: int) -> list[Rating]:
    questions = [(item, aspect) for item in items for aspect in ASPECTS]
    prompts = (prompt("rate", aspect, item.context, reply=item.replies[0]) for item, aspect in questions)
    answers = client.ask([Request(text, max_tokens) for text in prompts])
    readings = (read_verdict(answer, RATING) for answer in answers)
    return [
        Rating(item.id, aspect, int(reading.verdict) if reading.verdict else None, (reading,))
        for (item, aspect), reading in zip(questions, readings, strict=True)
    ]


def summarise_ratings(ratings: Sequence[Rating], aspect: str) -> RatingSummary:
    ratings = [rating for rating in ratings if rating.aspect == aspect]
    scores = [rating.score for rating in ratings if rating.score is not None]
    return RatingSummary(
        rated=len(scores),
        mean=fmean(scores) if scores else None,
        standard_error=stdev(scores) / len(scores) ** 0.5 if len(scores) > 1 else None,
        missing=dict(Counter(reason for rating in ratings if (reason := rating.readings[0].missing))),
    )
