"""Whether a rewrite says what its source said and no more, and how much empathy it gains."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from pame.io.text import clean_text
from pame.rewriting.courtesy import GLADNESS, REGRET, claims, new_words, sentences, substance, words
from pame.rewriting.facts import hedges, keeps_pivots, negations, numbers
from pame.sentence_models.entailment import Entailment
from pame.sentence_models.meaning import NameFinder, Similarity, words_of
from pame.sentence_models.trained import ActClassifier, EmpathyScorer

GOOD_NEWS_ODDS = 3  # over bad news, as to be glad by mistake is worse than to be sorry
_ASKS = re.compile(r"\?|\b(?:ask|asking|tell (?:me|us)|let (?:me|us) know|(?:need|like) to know)\b", re.I)
_AS_A_LISTENER = re.compile(r"\b(?:sorry|sad|saddened|glad|happy) to (?:hear|learn)\b", re.I)


class Verdict(NamedTuple):
    faults: tuple[str, ...]
    gain: float  # in empathy; 0 without a scorer


@dataclass(frozen=True)
class _Pair:
    old: str
    new: str
    old_substance: str
    new_substance: str

    @staticmethod
    def of(source: str, draft: str) -> "_Pair":
        old, new = clean_text(source), clean_text(draft)
        return _Pair(old, new, substance(old, old), substance(new, old))

    @property
    def new_claims(self) -> list[str]:
        """A lone word of the source, such as the reader's name, claims nothing."""
        found = claims(self.new_substance)
        return [claim for claim in found if len(words(claim)) > 1 or new_words(claim, self.old)]

    @property
    def compared(self) -> tuple[str, str]:
        """Courtesy changes a sentence's embedding and its act, so it is left out unless nothing else is."""
        both = self.old_substance, self.new_substance
        return both if all(both) else (self.old, self.new)


@dataclass
class Guard:
    scorer: EmpathyScorer | None
    classifier: ActClassifier | None
    entailment: Entailment | None
    similarity: Similarity
    name_finder: NameFinder
    least_similarity: float

    def judge(self, sources: Sequence[str], drafts: Sequence[str]) -> list[Verdict]:
        """One for each draft, beside which stands its source."""
        pairs = [*map(_Pair.of, sources, drafts)]
        wholes = [text for pair in pairs for text in (pair.old, pair.new)]
        compared = [text for pair in pairs for text in pair.compared]
        empathy = dict(zip(wholes, self.scorer.scores(wholes), strict=True)) if self.scorer else {}
        # The likeliest act: with the threshold, any two doubtful ones would be equal.
        acts = [act for act, _ in self.classifier.likeliest(compared)] if self.classifier else []
        act = dict(zip(compared, acts, strict=False))
        names = dict(zip(wholes, self.name_finder.names(wholes), strict=True))
        cosines = self.similarity.cosines(compared[0::2], compared[1::2])
        inferred = _inferred(self.entailment, pairs) if self.entailment else map(_without_inference, pairs)
        olds = [pair.old for pair in pairs]
        are_good = _are_good_news(self.entailment, olds) if self.entailment else [False] * len(pairs)
        verdicts = []
        for pair, cosine, inference, is_good in zip(pairs, cosines, inferred, are_good, strict=True):
            gain = empathy.get(pair.new, 0) - empathy.get(pair.old, 0)
            named = {name.casefold() for name in names[pair.old] | names[pair.new]}
            checks = {
                **_in_words(pair),
                "changed a name": named <= words_of(pair.old) & words_of(pair.new),
                "changed the dialog act": act.get(pair.compared[0]) == act.get(pair.compared[1]),
                "strayed from the meaning": cosine >= self.least_similarity,
                **inference,
                **_in_feeling(pair, is_good),
                "gained no empathy": not self.scorer or gain > 0,
            }
            verdicts.append(Verdict(tuple(fault for fault, passed in checks.items() if not passed), gain))
        return verdicts


def _in_words(pair: _Pair) -> dict[str, bool]:
    """By each fault, whether the draft is free of it."""
    old_negations, new_negations = negations(pair.old_substance), negations(pair.new_substance)
    return {
        "changed a number": numbers(pair.old) == numbers(pair.new),
        # One more may be sound, as in `unable to refund` for `denied`, and entailment decides that.
        "changed a negation": old_negations <= new_negations,
        "changed a pivotal word": keeps_pivots(pair.old, pair.new, or_negates=new_negations > old_negations),
        "made it less certain": hedges(pair.new_substance) <= hedges(pair.old),
        "dropped the question": "?" not in pair.old or bool(_ASKS.search(pair.new)),
        "answered the sentence": not _AS_A_LISTENER.search(pair.new) or bool(_AS_A_LISTENER.search(pair.old)),
    }


def _inferred(entailment: Entailment, pairs: Sequence[_Pair]) -> list[dict[str, bool]]:
    """Each of the source's sentences must follow from the draft, and each of the draft's claims from it."""
    needs = [
        {
            "lost what the sentence says": [(pair.new, said) for said in sentences(pair.old)],
            "added a fact or promise": [(pair.old, claim) for claim in pair.new_claims],
        }
        for pair in pairs
    ]
    asked = [inference for need in needs for inferences in need.values() for inference in inferences]
    holds = dict(
        zip(asked, entailment.entails([one[0] for one in asked], [one[1] for one in asked]), strict=True)
    )
    return [{fault: all(map(holds.get, inferences)) for fault, inferences in need.items()} for need in needs]


def _without_inference(pair: _Pair) -> dict[str, bool]:
    """With no model to tell a paraphrase from an invention, only the source's own words will do."""
    return {
        "changed a negation": negations(pair.old_substance) == negations(pair.new_substance),
        "lost what the sentence says": not new_words(pair.old_substance, pair.new),
        "added a fact or promise": not new_words(pair.new_substance, pair.old),
    }


def _are_good_news(entailment: Entailment, sources: Sequence[str]) -> list[bool]:
    good, bad = (
        entailment.probabilities(sources, [f"This example is {kind} news."] * len(sources))
        for kind in ("good", "bad")
    )
    return [one > GOOD_NEWS_ODDS * other for one, other in zip(good, bad, strict=True)]


def _in_feeling(pair: _Pair, is_good_news: bool) -> dict[str, bool]:
    added = {word for before, word in pairwise(["", *words(pair.new)]) if before != "not"}
    added -= set(words(pair.old))
    if is_good_news:
        return {"was sorry about good news": not added & REGRET}
    return {"was glad of what may be bad news": not added & GLADNESS}
