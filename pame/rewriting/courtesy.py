"""Telling an English message's courtesy, which a rewrite may add, from its claims, which it may not.

A clause is courtesy only if all its words are listed here, so an unknown word gets it checked as a claim.
The lists leave out what would promise or reassure, such as `will`, `help`, `fine` and `worry`.
"""

import re

STEM = 4  # letters, so that `quitting` takes up `quit`


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


GLADNESS = _set("congratulations delighted excited glad good great happy pleased thrilled wonderful")
REGRET = _set("afraid regret regrettably sadly sorry unfortunately")
_EASE = _set("convenient easy fun ideal welcome")
_HARDSHIP = _set("""awful awkward bad big challenging devastating difficult disappoint disappointed
    disappointing disappointment disruption distressing frightening frustrated frustrating frustration hard
    hassle heartbreaking inconvenience inconvenient overwhelming painful sad scary shock stressful terrible
    tough trouble uncomfortable unexpected unwelcome upset upsetting worrying""")
_NEGATIONS = _set("never no not")
_SYMPATHY = _set("imagine know realise realize recognise recognize sorry understand")
_MANNERS = _set("""afraid alone apologies apologise apologize appreciate appreciated bother care concern
    concerned concerns cooperation dear feel feeling feelings friendly gentle hate heart hello hey hi honest
    hope hoped hoping kindly news note patience regret regrettably reminder sadly sympathy thank thanks
    thoughts understanding unfortunately wish""")
_TELLING = _set("ask asking enjoy inform mention remind report say saying share tell telling write writing")
_FILLERS = _set("""a about accept again all also am an answer any anyone anything are as at be bearer being
    better bit bring can cause caused causes could decision deeply did do expected expecting far first for
    from had have having he health hear her him how i if important in is it just let like lot make makes may
    me mean message might mind much my never no not of oh on one our out please question quick really request
    sincerely situation so someone subject such take that the them there these they thing this those time to
    too truly up us very want wanted wants was way we were what with would you your""")
_ONLY_IN_SYMPATHY = _set("always been get getting go goes going must need receive through")
_LISTED = GLADNESS | _EASE | _HARDSHIP | _SYMPATHY | _MANNERS | _TELLING | _FILLERS

_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b(?:Dr|Mr|Ms|St)\.)(?<!\bMrs\.)(?!(?<=[ap]\.m\.) [^A-Z]) ")
_CLAUSE_START = re.compile(r"(?<=[,;:\u2014])(?!\d)|(?= (?:and|but|that|because|though|although) )")
_CLAIM_START = re.compile(
    r";|\u2014|, (?:and|but|so|as|since|which)\b| (?:but|because|though|although) "
    r"| to (?=avoid|complete|ensure|help|prevent)"  # a purpose, which models like to make up
)
_SOFTENER = re.compile(r"\b(?:please|kindly) | first(?=[,.!?])", re.I)
_LINK = re.compile(r"\A\W*?(?:\s*\b(?:and|but|that|because|though|although)\b(?!'))*\s*", re.I)


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def substance(text: str, source: str) -> str:
    """`text` without its courtesy. Sympathy for a hardship may name it in the words of `source`."""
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
    return [part for part in parts if words(part)]


def new_words(text: str, source: str) -> set[str]:
    """Those that neither `source` nor courtesy accounts for."""
    stems = {word[:STEM] for word in words(source)}
    return {word for word in words(text) if word[:STEM] not in stems} - _LISTED - {"and", "but"}


def words(text: str) -> list[str]:
    """In lower case, and with contractions undone."""
    text = text.lower().replace("can't", "can not").replace("cannot", "can not").replace("won't", "will not")
    text = re.sub(r"'(?:s|m|re|ve|d)\b", "", text.replace("n't", " not").replace("'ll", " will"))
    return re.findall(r"\w+", text)


def _is_courtesy(clause: str, source: str) -> bool:
    used = set(words(_LINK.sub("", clause)))
    # `It is not bad` and `it is easy` reassure, where `it is bad` and `it is not easy` sympathise.
    hardship, reassurance = (_EASE, _HARDSHIP) if used & _NEGATIONS else (_HARDSHIP, _EASE)
    if used & reassurance:
        return False
    if used & _SYMPATHY and used & hardship - set(words(source)):
        return new_words(clause, source) <= _ONLY_IN_SYMPATHY and not re.search(r"\d", clause)
    if used & hardship:
        used -= _ONLY_IN_SYMPATHY
    is_polite = used & (GLADNESS | hardship | _SYMPATHY | _MANNERS) or used == {"please"}
    return used <= _LISTED and bool(is_polite or (used & _TELLING and used & {"i", "me", "we"}))
