"""Whether a rewrite says what its source said and no more, and how much empathy it gains."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pame.io.text import clean_text
from pame.rewriting.choosing import ADDED
from pame.rewriting.courtesy import GLADNESS, REGRET, claims, plain_words, sentences, substance
from pame.rewriting.facts import hedges, keeps_pivots, negations, numbers
from pame.sentence_models.entailment import Entailment
from pame.sentence_models.meaning import NameFinder, Similarity, words_of
from pame.sentence_models.trained import ActClassifier, EmpathyScorer

GOOD_NEWS_ODDS = 3  # over bad news, as to be glad by mistake is worse than to be sorry
_ASKS = re.compile(r"\?|\b(?:ask|asking|tell (?:me|us)|let (?:me|us) know|(?:need|like) to know)\b", re.I)
_AS_A_LISTENER = re.compile(r"\b(?:sorry|sad|saddened|glad|happy) to (?:hear|learn)\b")

Faults = dict[str, bool]  # whether a draft has each


class Judgement(NamedTuple):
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
        lone_words = [[word] for word in plain_words(self.old)]
        return [claim for claim in claims(self.new_substance) if plain_words(claim) not in lone_words]

    @property
    def compared(self) -> tuple[str, str]:
        """Courtesy changes a sentence's embedding and its act, so it is left out unless nothing else is."""
        both = self.old_substance, self.new_substance
        return both if all(both) else (self.old, self.new)

    def adds(self, pattern: re.Pattern[str]) -> bool:
        return not set(pattern.findall(self.new.lower())) <= set(pattern.findall(self.old.lower()))


@dataclass
class Guard:
    scorer: EmpathyScorer | None
    classifier: ActClassifier | None
    entailment: Entailment | None
    similarity: Similarity
    name_finder: NameFinder
    least_similarity: float

    def judge(self, sources: Sequence[str], drafts: Sequence[str]) -> list[Judgement]:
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
        inferred = (
            _by_inference(self.entailment, pairs) if self.entailment else map(_without_inference, pairs)
        )
        judgements = []
        for pair, cosine, of_meaning in zip(pairs, cosines, inferred, strict=True):
            gain = empathy.get(pair.new, 0) - empathy.get(pair.old, 0)
            named = {name.casefold() for name in names[pair.old] | names[pair.new]}
            faults = {
                **_by_rule(pair),
                "changed a name": not named <= words_of(pair.old) & words_of(pair.new),
                "changed the dialog act": act.get(pair.compared[0]) != act.get(pair.compared[1]),
                "strayed from the meaning": cosine < self.least_similarity,
                **of_meaning,
                "gained no empathy": self.scorer is not None and gain <= 0,
            }
            judgements.append(Judgement(tuple(fault for fault, found in faults.items() if found), gain))
        return judgements


def _by_rule(pair: _Pair) -> Faults:
    # One more negation may be sound, as in `unable to refund` for `denied`. Entailment decides that.
    more_negations = negations(pair.new_substance) - negations(pair.old_substance)
    return {
        "changed a number": numbers(pair.old) != numbers(pair.new),
        "changed a negation": more_negations < 0,
        "changed a pivotal word": not keeps_pivots(pair.old, pair.new, or_negates=more_negations > 0),
        "made it less certain": hedges(pair.new_substance) > hedges(pair.old),
        "dropped the question": "?" in pair.old and not _ASKS.search(pair.new),
        "answered the sentence": pair.adds(_AS_A_LISTENER),
    }


def _by_inference(entailment: Entailment, pairs: Sequence[_Pair]) -> list[Faults]:
    """Each of the source's sentences must follow from the draft, and each of the draft's claims from it."""
    kept = [[(pair.new, said) for said in sentences(pair.old)] for pair in pairs]
    founded = [[(pair.old, claim) for claim in pair.new_claims] for pair in pairs]
    asked = [inference for inferences in (*kept, *founded) for inference in inferences]
    premises, conclusions = [one[0] for one in asked], [one[1] for one in asked]
    holds = dict(zip(asked, entailment.entails(premises, conclusions), strict=True))
    are_good = _are_good_news(entailment, [pair.old for pair in pairs])
    return [
        {
            "lost what the sentence says": not all(holds[inference] for inference in forward),
            ADDED: not all(holds[inference] for inference in backward),
            "was glad of what may be bad news": not is_good and pair.adds(GLADNESS),
            "was sorry about good news": is_good and pair.adds(REGRET),
        }
        for pair, forward, backward, is_good in zip(pairs, kept, founded, are_good, strict=True)
    ]


def _without_inference(pair: _Pair) -> Faults:
    """With no model to tell a paraphrase from an invention, only the same words in their order will do."""
    return {
        "changed the wording": plain_words(pair.old_substance) != plain_words(pair.new_substance),
        "was glad of what may be bad news": pair.adds(GLADNESS),
    }


def _are_good_news(entailment: Entailment, sources: Sequence[str]) -> list[bool]:
    good, bad = (
        entailment.probabilities(sources, [f"This example is {kind} news."] * len(sources))
        for kind in ("good", "bad")
    )
    return [one > GOOD_NEWS_ODDS * other for one, other in zip(good, bad, strict=True)]
