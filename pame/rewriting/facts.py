"""The numbers, negations and pivotal words of an English sentence, for comparing it with another."""

import re

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty"""
_TENS = "thirty forty fifty sixty seventy eighty ninety"
_AMOUNTS = """half quarter twice double dozens? hundreds? thousands? millions? billions? first second third
    fourth fifth hourly daily nightly weekly monthly yearly"""
_SPANS = "second minute hour day night week month year"
_UNITS = f"""{_SPANS} sec min hr wk am pm time mg mcg μg g kg ml l lb oz mm cm m km iu mmol unit milligram
    microgram gram kilogram litre liter teaspoon tablespoon tsp tbsp cup tablet pill capsule dose drop puff
    percent degree °c °f dollar cent euro pound mile"""

_VALUES = {word: str(value) for value, word in enumerate(_SMALL.split())}
_VALUES |= {word: f"{tens}0" for tens, word in enumerate(_TENS.split(), start=3)}
_WORD, _SPAN, _UNIT = (
    "|".join(words) for words in ([*_VALUES, *_AMOUNTS.split()], _SPANS.split(), _UNITS.split())
)
_NUMBER = re.compile(
    rf"""(?P<sign>(?<![\w-])-(?=\d) | [$£€<>≤≥])?\ ?
    (?P<value>(?<!\w)\.\d+ | \d+(?:[.,:/]\d+)* | [¼-¾⅐-⅞] | \b(?:{_WORD})\b
        | \bonce(?=\ (?:a|per|every|daily|weekly)\b) | \b(?:an?|every|each|per)(?=\ (?:{_SPAN})\b))
    (?:[\ -]?(?P<unit>{_UNIT})s?\b)?
    (?P<rate>(?:\ ?/\ ?[^\W\d]+ | \ per\ [^\W\d]+)*)""",
    re.VERBOSE,
)
_DIGITS = _VALUES | dict.fromkeys(("a", "an", "every", "each", "per"), "1")
_NEGATION = re.compile(
    r"\b(?:not|no|never|none|nothing|nobody|nowhere|neither|nor|without|cannot|unable|\w+n't"
    r"|(?:stop|avoid|quit|skip|refrain|discontinu|ceas)(?:e|es|s|p?ed|[pt]?ing)?"
    r"|(?:do|does|did|ca|wo|is|are|was|were|has|have|had|could|would|should|ai)nt)\b"
)

# In each line, one side reverses or replaces another. Words between bars mean the same.
_PIVOTS = """
    before|prior to, after, during
    at most|up to|maximum, at least|minimum, more than, less than|fewer than
    morning|mornings, noon|midday|afternoon, evening|evenings, night|nights|tonight|bedtime
    yesterday, today, tomorrow
    increase|increased|raise|raised|higher, decrease|decreased|reduce|reduced|lower|lowered
    early|earlier, late|later|delayed
    positive, negative
    benign, malignant
    approved|accepted, denied|declined|rejected
    left, right
"""
_SIDES = [
    [re.compile(rf"\b(?:{side})\b") for side in line.strip().split(", ")]
    for line in _PIVOTS.strip().split("\n")
]


def numbers(text: str) -> list[str]:
    """In order, each with its sign and unit. `one` counts only before a unit, as it is mostly a pronoun."""
    text = re.sub(r"\b([ap])\.m\b\.?", r"\1m", text.casefold()).replace("%", " percent")
    found = []
    for match in _NUMBER.finditer(" ".join(text.split())):
        if match["unit"] or match["value"] != "one":
            value = re.sub(r",(?=\d{3}\b)", "", _DIGITS.get(match["value"], match["value"]))
            rate = match["rate"].replace(" per ", "/").replace(" ", "")
            found.append(f"{match['sign'] or ''}{value} {match['unit'] or ''}{rate}".strip())
    return found


def negations(text: str) -> int:
    return len(_NEGATION.findall(text.lower().replace("\u2019", "'")))


def keeps_pivots(source: str, rewrite: str) -> bool:
    """Where the source takes a side, such as `before`, the rewrite must take that one and no other."""
    for sides in _SIDES:
        old, new = ([bool(side.search(text.lower())) for side in sides] for text in (source, rewrite))
        if any(old) and old != new:
            return False
    return True
