"""The numbers, negations, hedges and pivotal words of an English sentence, for comparing it with another."""

import re

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty"""
_TENS = "thirty forty fifty sixty seventy eighty ninety"
_AMOUNTS = """half quarter twice double dozens? hundreds? thousands? millions? billions? third fourth fifth
    hourly daily nightly weekly monthly yearly"""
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
        | (?:(?<=\bthe\ )|(?<=\byour\ )|(?<=\bmy\ )|(?<=\ba\ ))(?:first|second)\b
        | \bonce(?=\ (?:a|per|every|daily|weekly)\b) | \b(?:an?|every|each|per)(?=\ (?:{_SPAN})\b))
    (?:[\ -]?(?P<unit>{_UNIT})s?\b)?
    (?P<rate>(?:\ ?/\ ?[^\W\d]+ | \ per\ [^\W\d]+)*)""",
    re.VERBOSE,
)
_DIGITS = _VALUES | dict.fromkeys(("a", "an", "every", "each", "per"), "1")
_NEGATION = re.compile(
    r"\b(?:not|no(?!,)|never|none|nothing|nobody|nowhere|neither|nor|without|cannot|unable|\w+n't"
    r"|(?:stop|avoid|quit|skip|refrain|discontinu|ceas)(?:e|es|s|p?ed|[pt]?ing)?"
    r"|(?:do|does|did|ca|wo|is|are|was|were|has|have|had|could|would|should|ai)nt)\b"
)
_HEDGE = re.compile(
    r"\b(?:may(?! i\b)|might|maybe|perhaps|possibl[ey]|probably|likely|seems?|appears?|recommend|suggest"
    r"|consider|encourage|try to|feel free|if you (?:can|could|have|like|want|wish)"
    r"|i think|at this time|for now)\b"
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
    plus|on top of|in addition|as well as, including|includes|included|inclusive
    left, right
"""
_SIDES = [
    [re.compile(rf"\b(?:{side})\b") for side in line.strip().split(", ")]
    for line in _PIVOTS.strip().split("\n")
]


def numbers(text: str) -> list[str]:
    """In order, each with its sign and unit.

    `one` counts only before a unit, and `first` and `second` only after an article, as they have other uses.
    """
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


def hedges(text: str) -> int:
    """The words that turn a fact into a guess, or a demand into an option."""
    return len(_HEDGE.findall(text.lower()))


def keeps_pivots(source: str, rewrite: str, or_negates: bool = False) -> bool:
    """Where the source takes a side, such as `before`, the rewrite must take that one and no other.

    With `or_negates` it may take none, as it can have said the same by a negation.
    """
    for sides in _SIDES:
        old, new = ([bool(side.search(text.lower())) for side in sides] for text in (source, rewrite))
        if any(old) and old != new and (any(new) or not or_negates):
            return False
    return True
