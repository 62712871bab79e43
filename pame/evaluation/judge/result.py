"""A whole judging: every verdict, their summary, and what is needed to interpret them."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pame.errors import UserError
from pame.evaluation.judge.comparison import Comparison, ComparisonSummary, compare, summarise_comparisons
from pame.evaluation.judge.items import Item, sample_items
from pame.evaluation.judge.prompts import ASPECTS
from pame.evaluation.judge.rating import Rating, RatingSummary, rate, summarise_ratings
from pame.llm.client import Client

FORMAT = 1
LABEL = "model-labelled"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    model: str
    base_url: str | None
    max_tokens: int
    left_out: list[str]  # the settings that the endpoint would not take
    systems: list[str]
    available: int
    sampled: int
    aspects: Mapping[str, RatingSummary | ComparisonSummary]
    judgements: Sequence[Rating | Comparison]

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "label": LABEL} | asdict(self))

    def check_answered(self) -> None:
        """Failed requests are an error; answers that hold no verdict deserve a warning."""
        readings = [reading for judgement in self.judgements for reading in judgement.readings]
        if cut_off := sum(reading.missing == "cut_off" for reading in readings):
            log.warning("%d answers were cut off before a verdict. A higher --max-tokens may help.", cut_off)
        if failed := [reading.answer for reading in readings if reading.missing == "failed"]:
            raise UserError(
                f"{len(failed)} of {len(readings)} requests failed. The first: {failed[0]}\n"
                "The same command asks for the failed ones alone."
            )


def judge(
    paths: Sequence[Path], items: Sequence[Item], client: Client, sample: int, max_tokens: int
) -> Result:
    """Rate one system's `items`, or compare two systems'."""
    chosen = sample_items(items, sample)
    judgements: Sequence[Rating | Comparison]
    aspects: Mapping[str, RatingSummary | ComparisonSummary]
    if len(paths) == 1:
        judgements = ratings = rate(chosen, client, max_tokens)
        aspects = {aspect: summarise_ratings(ratings, aspect) for aspect in ASPECTS}
    else:
        judgements = comparisons = compare(chosen, client, max_tokens)
        aspects = {aspect: summarise_comparisons(comparisons, aspect) for aspect in ASPECTS}
    backend, systems = client.backend, [str(path) for path in paths]
    how = backend.model_name, backend.url, max_tokens, sorted(client.left_out)
    return Result(*how, systems, len(items), len(chosen), aspects, judgements)
