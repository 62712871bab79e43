"""Trees -> one Batch. They lie end to end, so there is no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pame.dialogue import TYPES
from pame.encoding.tokens import NONE, Tokens
from pame.encoding.tree import Branch, EncodedTurn, Tree


@dataclass
class Batch:
    """T tokens, N turns, P pictures of V visual tokens with F features."""

    tokens: Tokens
    personality: Tensor  # [N]
    type_chances: Tensor  # [N, 16]
    label: Tensor  # [N], NONE where the turn has no label or another window counts it
    picture: Tensor  # [N], an index into `features` or NONE
    features: Tensor | None  # [P, V, F]
    branches: list[Branch]
    turns: list[EncodedTurn]
    places: list[tuple[str, int]]  # of the N turns: the dialogue's id, and the index in it

    def to(self, device: torch.device) -> "Batch":
        return Batch(
            self.tokens.to(device),
            self.personality.to(device),
            self.type_chances.to(device),
            self.label.to(device),
            self.picture.to(device),
            None if self.features is None else self.features.to(device),
            self.branches,
            self.turns,
            self.places,
        )


def collate(trees: Sequence[Tree]) -> Batch:
    parts, branches, personality, picture = [], [], [], []
    label: list[int] = []
    features: list[Tensor] = []
    for number, tree in enumerate(trees):
        first = len(label)
        ids, position, speaker, role, turn, target = torch.from_numpy(tree.rows).long().T
        zeros = torch.zeros_like(ids)
        parts.append(Tokens(ids, position, speaker, role, zeros + number, turn + first, target, zeros))
        branches += [replace(branch, turn=branch.turn + first, tree=number) for branch in tree.branches]
        label += tree.labels
        for encoded in tree.turns:
            personality.append(encoded.personality)
            picture.append(NONE if encoded.picture is None else len(features))
            if encoded.picture is not None:
                features.append(encoded.picture())
    return Batch(
        Tokens.join(parts),
        torch.tensor([TYPES.index(guess.type) for guess in personality]),
        torch.tensor([guess.type_chances for guess in personality]),
        torch.tensor(label),
        torch.tensor(picture),
        torch.stack(features).float() if features else None,
        branches,
        [turn for tree in trees for turn in tree.turns],
        [(tree.dialogue.id, tree.start + index) for tree in trees for index in range(len(tree.turns))],
    )
