"""Telling a chat model's refusal from the rewrite of a sentence that itself says no. For English."""

import re

from pame.rewriting.facts import negations

STEM = 4  # letters, so that `refund` takes up `refunds`
_DECLINES = re.compile(
    r"\A(?:[^.!?]*[.!?] ){0,2}?[^.!?]*?\b(?:As an AI\b|I (?:must|have to) (?:\w+ly )?decline\b"
    r"|I(?: can't| cannot| can not| won't| will not|(?: am|'m| will be|'ll be) unable to"
    r"|(?: am not|'m not| won't be) able to|(?: am not|'m not| don't feel| do not feel) comfortable) "
    r"(?:(?:assist|comply|fulfil|rewrit|rephras|reword|provid|creat|generat|produc|writ|engag|continu)\w*"
    r"|process (?:this|that) request"
    r"|help(?:ing)?(?= with| you| re|[.,!]|\Z)|do(?:ing)? (?:that|this|so))\b)",
    re.I,
)
_OF_THE_TASK = re.compile(
    r"\b(?:rewrit|rephras|reword|an ai\b|language model|(?:this|that|such) (?:text|sentence|content)"
    r"|(?:create|generate|produce) content)",
    re.I,
)
# Any refusal may have these, so they do not show that a sentence's topic was taken up.
_COMMON = """a about afraid all am an and any are aren as assist at be but by can cannot could couldn did didn
    do does doesn don for from has have help how i if in is isn it ll m me my no nope not of on or our please
    possible provide re really s so sorry t that the there this to unable unfortunately us ve was way we what
    will with won would you your"""


def is_refusal(text: str, source: str) -> bool:
    """Words of declining are a refusal unless they carry over what `source` is about."""
    if not (declines := _DECLINES.match(text.replace("\u2019", "'"))):
        return False
    if _OF_THE_TASK.search(text) and not _OF_THE_TASK.search(source):
        return True
    topic = _stems(source)
    kept = topic & _stems(text)
    if negations(source):
        # What follows the declining sentence may be advice that shares a word by chance.
        declining = declines[0] + re.split(r"[.!?] ", text[declines.end() :])[0]
        return bool(topic) and not topic & _stems(declining) and len(kept) <= len(topic) / 2
    return not kept or len(kept) < len(topic) / 2


def _stems(text: str) -> set[str]:
    return {word[:STEM] for word in set(re.findall(r"\w+", text.lower())).difference(_COMMON.split())}
