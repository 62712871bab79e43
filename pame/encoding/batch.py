"""Trees -> one Batch. They lie end to end, so no token is padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pame.dialogue import TYPES
from pame.encoding.tokens import NONE, Tokens
from pame.encoding.tree import Branch, EncodedTurn, Tree
from pame.encoding.turn_text import TurnTokens


@dataclass
class StreamBatch:
    """P turns that have the stream, with at most V vectors of F features."""

    vectors: Tensor  # [P, V, F]
    is_real: Tensor | None  # [P, V], where some are padding
    index: Tensor  # [N], into P or NONE

    @staticmethod
    def of(name: str, turns: Sequence[EncodedTurn]) -> "StreamBatch":
        has = torch.tensor([name in turn.streams for turn in turns])
        parts = [turn.streams[name]().float() for turn in turns if name in turn.streams]
        vectors, counts = pad_sequence(parts, batch_first=True), torch.tensor([*map(len, parts)])
        is_real = torch.arange(vectors.shape[1]) < counts[:, None]
        return StreamBatch(vectors, None if is_real.all() else is_real, (has.cumsum(0) - 1).where(has, NONE))

    def dropping(self, chance: float) -> "StreamBatch":
        dropped = torch.rand(len(self.index), device=self.index.device) < chance
        return replace(self, index=self.index.masked_fill(dropped, NONE))

    def to(self, device: torch.device) -> "StreamBatch":
        is_real = None if self.is_real is None else self.is_real.to(device)
        return StreamBatch(self.vectors.to(device), is_real, self.index.to(device))


@dataclass
class Batch:
    """T tokens, N turns."""

    tokens: Tokens
    personality: Tensor  # [N]
    type_chances: Tensor  # [N, 16]
    label: Tensor  # [N], NONE where the turn has no label or another window counts it
    streams: dict[str, StreamBatch]  # those that any of its turns has
    turn_tokens: TurnTokens | None  # for an emotion encoder
    branches: list[Branch]
    turns: list[EncodedTurn]
    places: list[tuple[str, int]]  # of the N turns: the dialogue's id, and the index in it

    def to(self, device: torch.device) -> "Batch":
        return replace(
            self,
            tokens=self.tokens.to(device),
            personality=self.personality.to(device),
            type_chances=self.type_chances.to(device),
            label=self.label.to(device),
            streams={name: stream.to(device) for name, stream in self.streams.items()},
            turn_tokens=self.turn_tokens and self.turn_tokens.to(device),
        )


def collate(trees: Sequence[Tree]) -> Batch:
    parts, branches = [], []
    label: list[int] = []
    for number, tree in enumerate(trees):
        first = len(label)
        ids, position, speaker, role, turn, target = torch.from_numpy(tree.rows).long().T
        zeros = torch.zeros_like(ids)
        parts.append(Tokens(ids, position, speaker, role, zeros + number, turn + first, target, zeros))
        branches += [replace(branch, turn=branch.turn + first, tree=number) for branch in tree.branches]
        label += tree.labels
    turns = [turn for tree in trees for turn in tree.turns]
    turn_rows = [tree.turn_rows for tree in trees if tree.turn_rows is not None]
    return Batch(
        Tokens.join(parts),
        torch.tensor([TYPES.index(turn.personality.type) for turn in turns]),
        torch.tensor([turn.personality.type_chances for turn in turns]),
        torch.tensor(label),
        {name: StreamBatch.of(name, turns) for name in sorted({n for turn in turns for n in turn.streams})},
        TurnTokens.join(turn_rows) if turn_rows else None,
        branches,
        turns,
        [(tree.dialogue.id, tree.start + index) for tree in trees for index in range(len(tree.turns))],
    )
