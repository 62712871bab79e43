"""Two systems' replies, compared in both orders, since judges favour a position."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import binomtest

from pame.evaluation.judge.items import Item
from pame.evaluation.judge.prompts import ASPECTS, prompt
from pame.evaluation.judge.verdicts import CHOICE, Reading, read_verdict
from pame.llm.chat import Request
from pame.llm.client import Client

_OUTCOMES = {("a", "b"): "win", ("b", "a"): "lose", ("tie", "tie"): "tie"}


@dataclass(frozen=True)
class Comparison:
    id: str
    aspect: str
    outcome: str | None  # for the first system: win, lose, tie or orders_disagree
    readings: tuple[Reading, Reading]  # with the first system as A, then as B


@dataclass(frozen=True)
class ComparisonSummary:
    compared: int
    win: int
    lose: int
    tie: int
    orders_disagree: int  # these are among the ties
    p: float | None  # two-sided sign test of wins against losses
    missing: dict[str, int]  # pairs without a verdict in both orders, by the first reason


def compare(items: Sequence[Item], client: Client, max_tokens: int) -> list[Comparison]:
    questions = [(item, aspect) for item in items for aspect in ASPECTS]
    requests = [
        Request(prompt("compare", aspect, item.context, a=a, b=b), max_tokens)
        for item, aspect in questions
        for a, b in (item.replies, item.replies[::-1])
    ]
    readings = [read_verdict(answer, CHOICE) for answer in client.ask(requests)]
    return [
        Comparison(item.id, aspect, _outcome(forward, swapped), (forward, swapped))
        for (item, aspect), forward, swapped in zip(questions, readings[::2], readings[1::2], strict=True)
    ]


def _outcome(forward: Reading, swapped: Reading) -> str | None:
    if not (forward.verdict and swapped.verdict):
        return None
    return _OUTCOMES.get((forward.verdict, swapped.verdict), "orders_disagree")


def summarise_comparisons(comparisons: Sequence[Comparison], aspect: str) -> ComparisonSummary:
    comparisons = [comparison for comparison in comparisons if comparison.aspect == aspect]
    counts = Counter(comparison.outcome for comparison in comparisons if comparison.outcome)
    reasons = (comparison.readings[0].missing or comparison.readings[1].missing for comparison in comparisons)
    decided = counts["win"] + counts["lose"]
    return ComparisonSummary(
        compared=counts.total(),
        win=counts["win"],
        lose=counts["lose"],
        tie=counts["tie"] + counts["orders_disagree"],
        orders_disagree=counts["orders_disagree"],
        p=float(binomtest(counts["win"], decided).pvalue) if decided else None,
        missing=dict(Counter(filter(None, reasons))),
    )
