"""Telling an English message's courtesy, which a rewrite may add, from its claims, which it may not.

A clause is courtesy only if it is one of the phrases here, so any other gets checked as a claim. A list of
kind words would not do: `there is no cause for concern` is made of them.
"""

import re

GLADNESS = re.compile(
    r"\b(?:congratulations|delighted|excited|glad|happy|pleased|thrilled|wonderful"
    r"|(?<!not )(?:good|great)(?! morning| afternoon| evening))\b"
)
REGRET = re.compile(r"\b(?:afraid|regret|regrettably|sadly|sorry|unfortunately)\b")
STEM = 4  # letters, so that `quitting` takes up `quit`

# The phrases are matched against `plain_words`, which lacks these.
_SMALL_WORDS = """a also am an and are but completely deeply first genuinely is just kindly please quite
    really sincerely so such terribly that the truly very"""
_SMALL = frozenset(_SMALL_WORDS.split())
_WE = "(i|we)"
_KNOW = f"{_WE} (know|understand|realise|realize|recognise|recognize|appreciate|can imagine)"
_TELL = (
    "((tell|inform|remind|bother|disappoint|trouble) you|let you know|keep you waiting"
    "|say|share|report|ask|mention|bring)( this| it)?( news)?( with you| up| again)?"
)
_HARD = (
    "(hard|difficult|tough|challenging|upsetting|frustrating|frustrated|disappointing|disappointed|unwelcome"
    "|inconvenient|stressful|overwhelming|frightening|scary|sad|heartbreaking|devastating|sensitive|lot"
    "|(not|never|no|far from) (be |always )?(easy|ideal|convenient|welcome|much fun|fun))"
    "( (news|time|situation|topic|subject|question|request|message))?"
    "( for (you|anyone|parent|your family))?( to (hear|read|take in|say|ask|accept))?( for (you|anyone))?"
)
_THANKS_FOR = (
    "(your (understanding|patience|cooperation|time|message)( understanding| patience| cooperation)?"
    "|understanding|reaching out|getting in touch)( in this matter)?"
)
_PHRASES = (
    "",
    "hi|hello|hey|dear|good (morning|afternoon|evening)|unfortunately|sadly|regrettably",
    "note|know|understand|remember|be aware|(friendly|quick|gentle) (reminder|note|nudge)",
    f"({_WE} )?(sorry|afraid|sad|saddened|regret|hate)( to( have to)? {_TELL})?",
    f"{_WE} (glad|happy|pleased|delighted|thrilled|excited)( to {_TELL})?|congratulations|(good|great) news",
    f"{_WE} (want|wanted|need|have|writing|would like) to {_TELL}|(may|can|could) i ask",
    f"({_WE} |my |our |accept (my|our) )?(sorry|apologise|apologize|apologies)"
    "( (for|about)( any| this)?( inconvenience| trouble| delay| wait| disruption| short notice| bad news)?"
    "( this( may| might| has)? (cause|causes|caused)( you)?)?)?",
    f"{_KNOW}|{_KNOW} (how you( must)? feel|your (concern|frustration|disappointment))",
    f"({_KNOW} )?((this|it|you|this news) )?((may|might|must|can|could|will) )?(be )?{_HARD}",
    f"{_KNOW} how {_HARD} (this|it)( must be| can be)?( for you)?",
    f"({_KNOW} )?(this|it) (may |might )?not (be )?(what|news|answer|outcome) (you|anyone)( were)? "
    "(hoping for|hoped for|wanted|wants?|expected|expecting)( to hear)?",
    f"{_WE} (do not (like|enjoy) (asking|saying|having to say)( this| no)?)",
    f"{_WE} wish {_WE} did not have to {_TELL}",
    f"it makes me sad to {_TELL}|let me say how sorry i|i saying this because i care",
    "i hope (it not too much trouble|you do not mind( my asking| my saying)?)",
    f"{_WE} wish {_WE} had better news|{_WE} have (bad|difficult) news|there no easy way to {_TELL}",
    f"{_WE} hope you( can| will)? understand|you not alone( in this)?",
    f"{_WE} (concerned|care) about (you|your health|your safety)",
    f"({_WE} feel for|my heart goes out to) (you|them|him|her|this|everyone)",
    f"(thank you|thanks)( much)?( for {_THANKS_FOR})?|{_WE} appreciate (it|{_THANKS_FOR})",
    "let (me|us) know if you (have any (questions|concerns)( or concerns)?|need any (help|assistance))",
)
_COURTESY = re.compile("|".join(_PHRASES))
_SYMPATHY = re.compile(f"({_KNOW}|{_WE} feel for|my heart goes out to|{_WE} sorry (for|about)) (?P<rest>.+)")

_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b(?:Dr|Mr|Ms|St)\.)(?<!\bMrs\.)(?!(?<=[ap]\.m\.) [^A-Z]) ")
_CLAUSE_START = re.compile(
    r"(?<=[,;:\u2014])(?!\d)|(?<=\bafraid)(?! to| of)|(?= (?:and|but|that|because|though|although) )"
)
_CLAIM_START = re.compile(
    r";|\u2014|, (?:and|but|so|as|since|which)\b| (?:but|because|though|although) "
    r"| to (?=avoid|complete|ensure|help|prevent)"  # a purpose, which models like to make up
)
_SOFTENER = re.compile(r"\b(?:please|kindly) | first(?=[,.!?])", re.I)
_LINK = re.compile(r"\A\s*(?:(?:and|but|that) )*")


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def substance(text: str, source: str) -> str:
    """`text` without its courtesy. Sympathy may name its cause in the words of `source`."""
    kept = []
    for sentence in sentences(text):
        clauses = [clause for clause in _CLAUSE_START.split(sentence) if not _is_courtesy(clause, source)]
        if rest := _LINK.sub("", "".join(clauses)).rstrip(" ,;:\u2014"):
            kept.append(rest[0].upper() + rest[1:] + "." * rest[-1].isalnum())
    return " ".join(kept)


def claims(text: str) -> list[str]:
    """Its sentences, cut at their longer clauses, since a small addition is lost in a long sentence."""
    plain = _SOFTENER.sub("", text)
    parts = (part.strip() for sentence in sentences(plain) for part in _CLAIM_START.split(sentence))
    return [part for part in parts if plain_words(part)]


def plain_words(text: str) -> list[str]:
    """In lower case, with contractions undone, and without articles, intensifiers and the like."""
    text = text.lower().replace("can't", "can not").replace("cannot", "can not").replace("won't", "will not")
    text = re.sub(r"'(?:s|m|re)\b", "", text.replace("n't", " not").replace("'ll", " will"))
    return [word for word in re.findall(r"\w+", text) if word not in _SMALL]


def drops_a_word(source: str, draft: str) -> bool:
    """Of the source's longer words. Entailment lets `will expire` pass for `expired`."""
    said = plain_words(substance(source, source))
    return not {word for word in said if len(word) > STEM} <= set(plain_words(draft))


def _is_courtesy(clause: str, source: str) -> bool:
    said = " ".join(plain_words(clause))
    if _COURTESY.fullmatch(said):
        return True
    if not (sympathy := _SYMPATHY.fullmatch(said)):
        return False
    # `I know a late parcel is frustrating` is read as `I know this is frustrating`.
    stems, rest = {word[:STEM] for word in plain_words(source)}, sympathy["rest"].split()
    opening = said[: sympathy.start("rest")]
    for length in range(1, len(rest) + 1):
        if rest[length - 1][:STEM] not in stems:
            break
        if _COURTESY.fullmatch(opening + " ".join(["this", *rest[length:]])):
            return True
    return False
