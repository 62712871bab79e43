"""The page's changing parts, as HTML in which every text is escaped."""

from collections.abc import Mapping, Sequence

import jinja2
from ftfy.fixes import fix_surrogates

from pame.dialogue import AXES
from pame.frontends.attachments import perceived
from pame.frontends.caution import FIXED
from pame.frontends.web.visits import Exchange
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
_environment.globals["FIXED"] = FIXED


def transcript(exchanges: Sequence[Exchange]) -> str:
    return _render("transcript", exchanges)


def perception(exchange: Exchange | None) -> str:
    chances = exchange.emotions.items() if exchange else ()
    emotions = sorted(chances, key=lambda item: -item[1])[:SHOWN_EMOTIONS]
    return _render("perception", exchange, emotions, AXES, LETTERS)


def comparison(message: str, replies: Mapping[str, Reply]) -> str:
    return _render("comparison", message, replies, DESCRIPTIONS)


def rewrite(result: Rewrite) -> str:
    return _render("rewrite", result)


def hint(text: str) -> str:
    return _render("hint", text)


def notice(text: str) -> str:
    return _render("notice", text)


def _render(macro: str, *arguments: object) -> str:
    html = getattr(_environment.get_template("views.html.jinja").module, macro)(*arguments)
    return fix_surrogates(str(html))  # half a character cannot be sent, and would end the page's connection
