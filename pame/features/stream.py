"""What all of a turn's streams have in common: a few vectors, which stay on disk until a batch needs them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pame.dialogue import AUDIO, Dialogue
from pame.features.encoder import Recipe

SAMPLED_TURNS = 512

Vectors = Callable[[], Tensor]  # reads one turn's [vectors, width]
Streams = Mapping[str, Callable[[Dialogue, int], Vectors | None]]  # by name


@dataclass
class Stream:
    """One stream of some dialogues. Calling it gives a turn's vectors, if the turn has any."""

    by_turn: dict[tuple[str, int], Vectors] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # one for each turn that should have some, and has none
    encoded: int = 0  # how many were not in the store before
    digest: str = ""  # of what no recipe describes
    # The turns that have gained or lost their vectors only as PAME now reads their files otherwise.
    reread: Callable[[], set[tuple[str, int]]] = set

    def __call__(self, dialogue: Dialogue, index: int) -> Vectors | None:
        return self.by_turn.get((dialogue.id, index))

    @property
    def width(self) -> int:
        return next(iter(self.by_turn.values()))().shape[1]

    def sample(self) -> Tensor:
        """[vectors, width], from a few hundred turns spread over all."""
        every = list(self.by_turn.values())
        return torch.cat([vectors() for vectors in every[:: 1 + len(every) // SAMPLED_TURNS]])


@dataclass(frozen=True)
class Senses:
    """The streams that a model has been trained on."""

    widths: Mapping[str, int] = field(default_factory=dict)
    recipes: Mapping[str, Recipe] = field(default_factory=dict)  # of those that PAME encodes
    hears_clips: bool = False  # and not only recordings

    @property
    def own(self) -> dict[str, int]:
        """The widths of the user's own."""
        return {name: width for name, width in self.widths.items() if name not in self.recipes}

    def kept_by(self, child: "Senses") -> set[str]:
        """The streams whose vectors mean the same to a later stage, or that it does not have."""

        def meaning(senses: Senses, name: str) -> object:
            return senses.widths[name], name in senses.recipes and senses.recipes[name].digest

        return {n for n in self.widths if n not in child.widths or meaning(self, n) == meaning(child, n)}

    def followed_by(self, child: "Senses") -> "Senses":
        hears_clips = (child if AUDIO in child.widths else self).hears_clips
        return Senses({**self.widths, **child.widths}, {**self.recipes, **child.recipes}, hears_clips)
