"""A personality as users write it -> MBTI letters."""

import json
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real

from pame.dialogue import AXES, TYPES
from pame.errors import UserError, suggest

# The letters of a high and a low score, after McCrae and Costa (1989).
BIG_FIVE = {
    "extraversion": "EI",
    "openness": "NS",
    "agreeableness": "FT",
    "conscientiousness": "JP",
    "neuroticism": "",
}
_LETTERS = re.compile("".join(f"[{axis}]?" for axis in AXES))

log = logging.getLogger(__name__)


def read_letters(what: str, value: object, noted: set[str] | None = None) -> str | None:
    """From a type, some of its letters, or Big Five scores: a dict, its JSON, or `openness=0.9` pairs.

    `what` opens any message. With `noted`, a score that has no axis joins that, in place of a warning.
    """
    if isinstance(value, str) and (pairs := re.findall(r"(\w+)\s*=\s*([^\s,;]+)", value)):
        value = dict(pairs)
    elif isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, Mapping):
        return _from_scores(what, value, noted)
    letters = "" if value is None or value != value else str(value).strip().upper()  # NaN is an empty cell
    if not _LETTERS.fullmatch(letters):
        raise UserError(
            f"{what} {letters[:40]!r}. Choose from: {', '.join(TYPES)}; or give some letters, such "
            'as EF, or Big Five scores, such as {"extraversion": 0.9}.'
        )
    return letters or None


def _from_scores(what: str, scores: Mapping[object, object], noted: set[str] | None) -> str | None:
    letters = ""
    for key, score in scores.items():
        if (trait := str(key).strip().lower()) not in BIG_FIVE:
            raise UserError(f"{what} trait {trait[:40]!r}. {suggest(trait, BIG_FIVE)}")
        if isinstance(score, str):
            with suppress(ValueError):
                score = float(score)
        if score is None:
            continue
        if not (isinstance(score, Real) and 0 <= float(score) <= 1):
            raise UserError(f"{what} score {score!r:.40} for {trait}. Give a number from 0 to 1.")
        if BIG_FIVE[trait]:
            letters += "" if score == 0.5 else BIG_FIVE[trait][score < 0.5]
        elif noted is None:
            log.warning("Warning: neuroticism has no MBTI axis, so it is left out.")
        else:
            noted.add(trait)
    return "".join(letter for letter in "".join(AXES) if letter in letters) or None
