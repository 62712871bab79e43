"""A personality as users write it -> MBTI letters."""

import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Real

from pame.dialogue import AXES, TYPES
from pame.errors import UserError, suggest
from pame.io.text import Note, clean_text

# The letters of a high and a low score, after McCrae and Costa (1989).
BIG_FIVE = {
    "extraversion": "EI",
    "openness": "NS",
    "agreeableness": "FT",
    "conscientiousness": "JP",
    "neuroticism": "",
}
_LETTERS = re.compile("".join(f"[{axis}]?" for axis in AXES))
NO_AXIS = Note("neuroticism has no MBTI axis, so it is left out.")

log = logging.getLogger(__name__)


def read_letters(what: str, value: object, noted: set[str] | None = None) -> str | None:
    """From a type, some of its letters, or Big Five scores: a dict, its text, or `openness=0.9` pairs.

    `what` opens any message. With `noted`, NO_AXIS joins that, in place of a warning.
    """
    if isinstance(value, Mapping):
        return _from_scores(what, value.items(), noted)
    if isinstance(value, str) and (pairs := _pairs(value)):
        return _from_scores(what, pairs, noted)
    letters = "" if value is None or value != value else str(value).strip().upper()  # NaN is an empty cell
    if not _LETTERS.fullmatch(letters):
        raise UserError(
            f"{what} {letters[:40]!r}. Choose from: {', '.join(TYPES)}; or give some letters, such "
            'as EF, or Big Five scores, such as {"extraversion": 0.9}.'
        )
    return letters or None


def are_letters(value: object) -> bool:
    return isinstance(value, str) and bool(_LETTERS.fullmatch(value))


def _pairs(text: str) -> list[tuple[str, str]]:
    """Empty unless they are the whole text, so that no part of it is lost unsaid."""
    bare = re.sub("[\"'{}]", " ", clean_text(text))
    before, *parts = re.split(r"\b([^\W\d]+) *[=:]", bare)
    scores = (part.strip(" ,;") for part in parts[1::2])
    return [] if before.strip() else list(zip(parts[::2], scores, strict=True))


def _from_scores(what: str, scores: Iterable[tuple[object, object]], noted: set[str] | None) -> str | None:
    letters, seen = "", set()
    for key, score in scores:
        if (trait := str(key).strip().lower()) not in BIG_FIVE:
            raise UserError(f"{what} trait {trait[:40]!r}. {suggest(trait, BIG_FIVE)}")
        if trait in seen:
            raise UserError(f"{what} with two scores for {trait}. Keep one.")
        seen.add(trait)
        if isinstance(score, str):
            with suppress(ValueError):
                score = None if score.lower() in ("null", "none") else float(score.replace(",", "."))
        if score is None or (isinstance(score, Real) and score != score):
            continue
        if isinstance(score, bool) or not isinstance(score, Real) or score < 0 or not score <= 1:
            raise UserError(f"{what} score {score!r:.40} for {trait}. Give a number from 0 to 1.")
        if BIG_FIVE[trait]:
            letters += "" if score == 0.5 else BIG_FIVE[trait][float(score) < 0.5]
        elif noted is None:
            log.warning("Warning: %s", NO_AXIS)
        else:
            noted.add(NO_AXIS)
    return "".join(letter for letter in "".join(AXES) if letter in letters) or None
