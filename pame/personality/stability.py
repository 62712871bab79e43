"""Whether a speaker keeps one type from dialogue to dialogue."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from pame.dialogue import Dialogue
from pame.errors import UserError
from pame.personality.indicator import Indicator

LEAST_DIALOGUES = 10


@dataclass
class Stability:
    speaker: str
    dialogues: int
    commonest: str  # of the types from one dialogue at a time
    commonest_share: float  # x100, like the two below
    same_type: float  # how often two of their dialogues give the same type
    same_as_others: float  # how often one of theirs and another speaker's do: what chance would give
    history: str  # the type from all their dialogues
    history_chance: float  # the indicator's probability of it, x100
    halves: tuple[str, str]  # the types from every other dialogue, and from the rest


def stability(dialogues: Sequence[Dialogue], indicator: Indicator) -> list[Stability]:
    """For each speaker with enough dialogues, from the one with most. Given types are not used."""
    said: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    names: dict[str, str] = {}
    for number, dialogue in enumerate(dialogues):
        for turn in dialogue.turns:
            said[names.setdefault(turn.speaker.casefold(), turn.speaker)][number].append(turn.text)
    recurring = (name for name in said if len(said[name]) >= LEAST_DIALOGUES)
    texts = {name: [*map(" ".join, said[name].values())] for name in recurring}
    if len(texts) < 2:
        raise UserError(f"This needs two speakers whose names each recur in {LEAST_DIALOGUES} dialogues.")
    types = {name: Counter(p.type for p in indicator.predict(spoken)) for name, spoken in texts.items()}
    rows = []
    for name, spoken in sorted(texts.items(), key=lambda item: -len(item[1])):
        counts, size = types[name], len(spoken)
        whole, first, second = indicator.predict(
            [" ".join(part) for part in (spoken, spoken[::2], spoken[1::2])]
        )
        (commonest, times), *_ = counts.most_common()
        others = (other for speaker, other in types.items() if speaker != name)
        rows.append(
            Stability(
                speaker=name,
                dialogues=size,
                commonest=commonest,
                commonest_share=100 * times / size,
                same_type=100 * sum(n * (n - 1) for n in counts.values()) / (size * (size - 1)),
                same_as_others=100 * fmean(_overlap(counts, other) for other in others),
                history=whole.type,
                history_chance=100 * max(whole.type_chances),
                halves=(first.type, second.type),
            )
        )
    return rows


def _overlap(first: Counter[str], second: Counter[str]) -> float:
    return sum(n * second[name] for name, n in first.items()) / (first.total() * second.total())
