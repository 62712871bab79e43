"""The columns that take a model to read the replies. Each model is loaded only if its column is chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pame.evaluation.metrics import mean_measure
from pame.evaluation.report.evaluation import Evaluation
from pame.evaluation.report.rows import Row
from pame.sentence_models import defaults


@dataclass(frozen=True)
class Raters:
    scorer: str = defaults.SCORER
    bertscore_model: str = defaults.REPLY_BERTSCORE
    bertscore_layer: int | None = None


def rate(rows: Sequence[Row], keys: Sequence[str], raters: Raters) -> list[str]:
    """Adds the figures to the rows. Returns notes."""
    seeds = [seed for row in rows for seed in row.seeds]
    # The slowest is last, so that a missing model does not wait for it.
    columns: dict[str, Callable[[], str]] = {
        "empathy": lambda: _empathy(seeds, raters),
        "bertscore": lambda: _bertscore(seeds, raters),
    }
    return [note for key, column in columns.items() if key in keys and (note := column())]


def _empathy(seeds: Sequence[Evaluation], raters: Raters) -> str:
    from pame.sentence_models.trained import EmpathyScorer

    texts = [reply.text for seed in seeds for reply in seed.replies]
    scores = dict(zip(texts, EmpathyScorer(raters.scorer).scores(texts), strict=True))
    for seed in (seed for seed in seeds if seed.replies):
        seed.rated["empathy"] = mean_measure(seed.replies, [scores[reply.text] for reply in seed.replies])
    return f"Empathy is scored by {raters.scorer}."


def _bertscore(seeds: Sequence[Evaluation], raters: Raters) -> str:
    seeds = [seed for seed in seeds if seed.replies and all(r.reference is not None for r in seed.replies)]
    if not seeds:
        return ""
    from pame.sentence_models.bertscore import BertScore

    model = BertScore(raters.bertscore_model, raters.bertscore_layer)
    # Sorted, so that a reference is read once for all systems.
    pairs = sorted({(reply.reference or "", reply.text) for seed in seeds for reply in seed.replies})
    scores = dict(zip(pairs, model.scores(*zip(*pairs, strict=True)), strict=True))
    for seed in seeds:
        found = [100 * scores[reply.reference or "", reply.text] for reply in seed.replies]
        seed.rated["bertscore"] = mean_measure(seed.replies, found)
    return f"BERTScore is that of {raters.bertscore_model}, at layer {model.layer}."
