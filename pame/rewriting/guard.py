"""Choosing the most empathetic of a sentence's rewrites that still says what it said."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pame.io.text import clean_text
from pame.rewriting.facts import keeps_pivots, negations, numbers
from pame.sentence_models.meaning import NameFinder, Similarity, words_of
from pame.sentence_models.trained import ActClassifier, EmpathyScorer


@dataclass(frozen=True)
class Choice:
    text: str | None  # None if no candidate will do
    faults: Counter[str]  # how many candidates had each


@dataclass
class Guard:
    scorer: EmpathyScorer
    classifier: ActClassifier
    similarity: Similarity
    name_finder: NameFinder
    least_similarity: float

    def choose(self, sources: Sequence[str], candidates: Sequence[Sequence[str]]) -> list[Choice]:
        pairs = [(source, text) for source, row in zip(sources, candidates, strict=True) for text in row]
        firsts, seconds = ([clean_text(pair[side]) for pair in pairs] for side in (0, 1))
        texts = list(dict.fromkeys([*firsts, *seconds]))
        empathy = dict(zip(texts, self.scorer.scores(texts), strict=True))
        # The likeliest act: with the threshold, any two doubtful ones would be equal.
        act = dict(zip(texts, (act for act, _ in self.classifier.likeliest(texts)), strict=True))
        names = dict(zip(texts, self.name_finder.names(texts), strict=True))
        cosines = self.similarity.cosines(firsts, seconds)
        faults, gain = {}, {}
        for pair, old, new, cosine in zip(pairs, firsts, seconds, cosines, strict=True):
            gain[pair] = empathy[new] - empathy[old]
            named = {name.casefold() for name in names[old] | names[new]}
            checks = {
                "changed a number": numbers(old) == numbers(new),
                "changed a name": named <= words_of(old) & words_of(new),
                "changed a negation": negations(old) == negations(new),
                "changed a pivotal word": keeps_pivots(old, new),
                "changed the dialog act": act[old] == act[new],
                "strayed from the meaning": cosine >= self.least_similarity,
                "gained no empathy": gain[pair] > 0,
            }
            faults[pair] = [fault for fault, passed in checks.items() if not passed]
        choices = []
        for source, drafts in zip(sources, candidates, strict=True):
            passed = {text: gain[source, text] for text in drafts if not faults[source, text]}
            counts = Counter(fault for text in drafts for fault in faults[source, text])
            choices.append(Choice(max(passed, key=passed.__getitem__, default=None), counts))
        return choices
