"""Bars for each system: the metrics by category of act, and what each category turns into."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from pame.evaluation.report.charts import STYLE, as_address
from pame.rewriting.evaluation.tables import METRICS, Results
from pame.sentence_models.acts import BACKWARD, CATEGORIES, CATEGORY, FORWARD


def charts(results: Results) -> Iterator[tuple[str, str]]:
    """Each with its title."""
    if panels := {METRICS[metric]: results.by_category(metric) for metric in results.category_metrics}:
        yield "Metrics by the source's category", _bars(panels, list(results.categories), results.names)
    for title, group in (("forward", FORWARD), ("backward", BACKWARD)):
        found = [name for name in group if name in results.categories]
        if panels := {f"From: {name}": _outcomes(results, name) for name in found}:
            yield f"The rewrites' categories, for {title} acts", _bars(panels, [*CATEGORIES], results.names)


def _outcomes(results: Results, category: str) -> np.ndarray:
    """[system, category]: how many of its sources were rewritten into each."""
    chosen = results.categories[category]
    counts = (Counter(CATEGORY[act] for act in np.array(acts)[chosen]) for acts in results.ratings.acts[1:])
    return np.array([[count[into] for into in CATEGORIES] for count in counts])


def _bars(panels: Mapping[str, np.ndarray], ticks: Sequence[str], names: Sequence[str]) -> str:
    with matplotlib.rc_context(STYLE):
        figure, width = Figure((11, 0.4 + 2.1 * len(panels)), layout="constrained"), 0.8 / len(names)
        for axes, (title, heights) in zip(
            figure.subplots(len(panels), squeeze=False)[:, 0], panels.items(), strict=True
        ):
            places = np.arange(len(ticks)) - 0.4 + width / 2
            handles = [axes.bar(places + number * width, row, width) for number, row in enumerate(heights)]
            axes.set_title(title)
            axes.set_xticks(range(len(ticks)), ticks, fontsize=8)
        figure.legend(handles, names, loc="outside right upper")
        return as_address(figure)
