"""The questions put to the judge: one aspect each, and never a system's name or the reference reply."""

import json
from functools import cache
from importlib.resources import files
from string import Template

from pame.io.replies import Context

ASPECTS = ("empathy", "coherence", "fluency")


def prompt(task: str, aspect: str, context: Context, **replies: str) -> str:
    """`rate` takes a `reply`, and `compare` takes `a` and `b`."""
    turns = (f"{speaker}: {_quote(text)}" if speaker else _quote(text) for speaker, text in context)
    return Template(_wording(task)).substitute(
        {name: _quote(text) for name, text in replies.items()},
        conversation="\n".join(turns),
        aspect=aspect,
        meaning=_wording(aspect),
    )


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@cache
def _wording(name: str) -> str:
    return (files("pame.evaluation.judge") / f"{name}.txt").read_text(encoding="utf-8").strip()
