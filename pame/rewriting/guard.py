"""Choosing the most empathetic of a sentence's rewrites that still says what it said."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pame.io.text import clean_text
from pame.rewriting.adding import addition
from pame.rewriting.facts import keeps_pivots, negations, numbers
from pame.sentence_models.entailment import CONTRADICTION, ENTAILMENT, Entailment
from pame.sentence_models.meaning import NameFinder, Similarity, words_of
from pame.sentence_models.trained import ActClassifier, EmpathyScorer


@dataclass(frozen=True)
class Choice:
    text: str | None  # None if no candidate will do
    faults: Counter[str]  # how many candidates had each


@dataclass
class Guard:
    """Without a scorer, the first candidate that passes is chosen."""

    scorer: EmpathyScorer | None
    classifier: ActClassifier | None
    entailment: Entailment | None
    similarity: Similarity
    name_finder: NameFinder
    least_similarity: float

    def choose(self, sources: Sequence[str], candidates: Sequence[Sequence[str]]) -> list[Choice]:
        pairs = [(source, text) for source, row in zip(sources, candidates, strict=True) for text in row]
        firsts, seconds = ([clean_text(pair[side]) for pair in pairs] for side in (0, 1))
        texts = list(dict.fromkeys([*firsts, *seconds]))
        empathy = dict(zip(texts, self.scorer.scores(texts), strict=True)) if self.scorer else {}
        # The likeliest act: with the threshold, any two doubtful ones would be equal.
        acts = [act for act, _ in self.classifier.likeliest(texts)] if self.classifier else []
        act = dict(zip(texts, acts, strict=False))
        names = dict(zip(texts, self.name_finder.names(texts), strict=True))
        cosines = self.similarity.cosines(firsts, seconds)
        inferred = self._inferences(firsts, seconds)
        faults, gain = {}, {}
        for pair, old, new, cosine, inference in zip(pairs, firsts, seconds, cosines, inferred, strict=True):
            gain[pair] = empathy.get(new, 0) - empathy.get(old, 0)
            named = {name.casefold() for name in names[old] | names[new]}
            checks = {
                "changed a number": numbers(old) == numbers(new),
                "changed a name": named <= words_of(old) & words_of(new),
                "changed a negation": negations(old) == negations(new),
                "changed a pivotal word": keeps_pivots(old, new),
                "changed the dialog act": act.get(old) == act.get(new),
                "strayed from the meaning": cosine >= self.least_similarity,
                **inference,
                "gained no empathy": not self.scorer or gain[pair] > 0,
            }
            faults[pair] = [fault for fault, passed in checks.items() if not passed]
        choices = []
        for source, drafts in zip(sources, candidates, strict=True):
            passed = {text: gain[source, text] for text in drafts if not faults[source, text]}
            counts = Counter(fault for text in drafts for fault in faults[source, text])
            choices.append(Choice(max(passed, key=passed.__getitem__, default=None), counts))
        return choices

    def _inferences(self, olds: Sequence[str], news: Sequence[str]) -> list[dict[str, bool]]:
        """A source that stays whole cannot be lost, though a model may say so. An addition can deny it."""
        if not self.entailment:
            return [{} for _ in olds]
        can_deny = CONTRADICTION in self.entailment.labels.values()
        added = [can_deny and addition(old, new) for old, new in zip(olds, news, strict=True)]
        premises = [old if more else new for old, new, more in zip(olds, news, added, strict=True)]
        claims = [more or old for old, more in zip(olds, added, strict=True)]
        return [
            {"contradicted the sentence": verdict != CONTRADICTION}
            if more
            else {"lost what the sentence says": verdict == ENTAILMENT}
            for more, verdict in zip(added, self.entailment.verdicts(premises, claims), strict=True)
        ]
