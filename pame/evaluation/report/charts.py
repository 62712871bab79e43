"""The page's charts, each as an address that holds its own SVG."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler

from pame.dialogue import TYPES
from pame.evaluation.report.curves import LOSSES, Curves

POINTS = 30  # on a training curve, each the mean of a stretch of steps
WIDTH = 4.2  # inches, at which the text can still be read on a phone
LEGEND_LINE = 0.22  # inches
_PAIRED = [matplotlib.colormaps["tab20"](number) for number in range(20)]  # each hue dark, then light
STYLE = matplotlib.RcParams(
    {
        "svg.fonttype": "none",
        "svg.hashsalt": "pame",  # or its ids are random
        "text.parse_math": False,
        "text.usetex": False,
        "axes.prop_cycle": cycler(color=_PAIRED[::2] + _PAIRED[1::2]),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
)


def loss_charts(rows: Mapping[str, Sequence[Curves]]) -> dict[str, str]:
    """By title. Each is a picture of its own, so that a phone can put one under the other."""
    shown = [loss for loss in LOSSES if any(curves[loss] for seeds in rows.values() for curves in seeds)]
    return {LOSSES[loss]: _loss_chart(rows, loss) for loss in shown}


def _loss_chart(rows: Mapping[str, Sequence[Curves]], loss: str) -> str:
    """A colour for each row, and a line for each of its seeds."""
    with matplotlib.rc_context(STYLE):
        figure = Figure((WIDTH, 3.2 + LEGEND_LINE * len(rows)), layout="constrained")
        axes = figure.add_subplot(title=LOSSES[loss], xlabel="Step", ylabel="Nats")
        axes.locator_params("x", nbins=5, integer=True)
        for number, seeds in enumerate(rows.values()):
            for curves in seeds:
                if steps := curves[loss]:
                    stretches = np.array_split(np.array(steps), min(POINTS, len(steps)))
                    axes.plot(*np.transpose([s.mean(0) for s in stretches]), f"C{number}", linewidth=1)
                if checks := curves[f"valid_{loss}"]:
                    axes.plot(*np.transpose(checks), "o", color=f"C{number}", markeredgecolor="white")
        handles = [Line2D([], [], color=f"C{number}") for number in range(len(rows))]
        figure.legend(handles, list(rows), loc="outside lower left")
        return as_address(figure)


def type_chart(rows: Mapping[str, Counter[str]]) -> str:
    """Rows with the same counts share their bars."""
    alike: dict[tuple[tuple[str, int], ...], list[str]] = {}
    for name, counts in rows.items():
        alike.setdefault(tuple(sorted(counts.items())), []).append(name)
    overall = sum(rows.values(), Counter[str]())
    types = sorted({*TYPES, *overall}, key=lambda name: (-overall[name], name))
    with matplotlib.rc_context(STYLE):
        height = 0.7 + len(types) * (0.1 + 0.13 * len(alike)) + LEGEND_LINE * len(alike)
        figure = Figure((WIDTH, height), layout="constrained")
        axes, width, handles = figure.subplots(), 0.8 / len(alike), []
        for number, (name, *_) in enumerate(alike.values()):
            shares = [100 * rows[name][personality] / rows[name].total() for personality in types]
            bars = axes.barh(np.arange(len(types)) - 0.4 + (number + 0.5) * width, shares, width)
            axes.bar_label(bars, fmt="%.1f", fontsize=9, padding=2)
            handles.append(bars[0])
        axes.set_yticks(range(len(types)), types)
        axes.invert_yaxis()
        axes.margins(x=0.1, y=0.01)
        axes.set_xlabel("% of replies")
        labels = [f"{name} and {len(rest)} more" if rest else name for name, *rest in alike.values()]
        figure.legend(handles, labels, loc="outside lower left")
        return as_address(figure)


def as_address(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
