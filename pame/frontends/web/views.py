"""The page's changing parts, as HTML in which every text is escaped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jinja2

from pame.dialogue import AXES
from pame.frontends.attachments import perceived
from pame.inference.reply import Reply
from pame.personality.descriptions import DESCRIPTIONS
from pame.rewriting.rewrite import Rewrite

SHOWN_EMOTIONS = 5
_TRAITS = ("Extravert", "Introvert", "Sensing", "Intuitive", "Thinking", "Feeling", "Judging", "Perceiving")
LETTERS = dict(zip("".join(AXES), _TRAITS, strict=True))

_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("pame.frontends.web", "."), autoescape=True, undefined=jinja2.StrictUndefined
)
_environment.filters["perceived"] = perceived


@dataclass(frozen=True)
class Exchange:
    message: str
    thumbnail: str | None
    reply: Reply


def transcript(exchanges: Sequence[Exchange]) -> str:
    return _render("transcript", exchanges)


def perception(reply: Reply | None) -> str:
    chances = reply.emotion_probabilities.items() if reply else ()
    emotions = sorted(chances, key=lambda item: -item[1])[:SHOWN_EMOTIONS]
    return _render("perception", reply, emotions, AXES, LETTERS)


def comparison(message: str, replies: Mapping[str, Reply]) -> str:
    return _render("comparison", message, replies, DESCRIPTIONS)


def rewrite(result: Rewrite | None) -> str:
    """None while it is being written."""
    return _render("rewrite", result)


def notice(text: str) -> str:
    return _render("notice", text)


def _render(macro: str, *arguments: object) -> str:
    return str(getattr(_environment.get_template("views.html.jinja").module, macro)(*arguments))
