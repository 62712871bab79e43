"""A dialogue as the emotion encoder reads it: once, with a turn seeing itself and those before it.

<s> Ana: turn1 </s>   </s> Ben: turn2 </s>   </s> Ana: turn3 </s>
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tokenizers
import torch
from torch import Tensor

from pame.dialogue import Dialogue
from pame.encoding.windows import fit_windows
from pame.errors import UserError


@dataclass
class TurnTokenizer:
    backend: tokenizers.Tokenizer
    first: int  # the id that opens a text
    separator: int
    positions: int
    names_speakers: bool  # where names are only roles, speakers are numbered instead

    def __post_init__(self) -> None:
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True  # one that is typed in a turn stays text

    def encode(self, dialogue: Dialogue) -> list[list[int]]:
        """Each turn's ids, between two separators."""
        numbers = {name: str(n) for n, name in enumerate(dict.fromkeys(t.speaker for t in dialogue.turns), 1)}
        texts = [
            f"{t.speaker if self.names_speakers else numbers[t.speaker]}: {t.text}" for t in dialogue.turns
        ]
        encoded = self.backend.encode_batch_fast(texts, add_special_tokens=False)
        turns = [[self.separator, *text.ids, self.separator] for text in encoded]
        for index, ids in enumerate(turns):
            if len(ids) > self.positions:
                raise UserError(
                    f"Dialogue {dialogue.id}, turn {index + 1} has {len(ids)} tokens, and the emotion "
                    f"encoder takes {self.positions}. Split it into shorter turns."
                )
        return turns

    def rows(self, turns: Sequence[Sequence[int]]) -> np.ndarray:
        """[tokens, 4]: id, position, turn, and whether this window gives that turn's state."""
        rows = []
        for start, first_scored, stop in fit_windows([*map(len, turns)], self.positions):
            tokens = [(id, turn) for turn in range(start, stop) for id in turns[turn]]
            rows += [
                (id if at else self.first, at, turn, turn >= first_scored)
                for at, (id, turn) in enumerate(tokens)
            ]
        return np.array(rows, dtype=np.int32)


@dataclass
class TurnTokens:
    """Windows that lie end to end. Each field is [tokens]."""

    id: Tensor
    position: Tensor
    turn: Tensor  # numbered through the batch
    is_scored: Tensor

    @staticmethod
    def join(trees: Sequence[np.ndarray]) -> "TurnTokens":
        firsts = np.cumsum([0, *(rows[-1, 2] + 1 for rows in trees[:-1])])
        shifted = np.concatenate(
            [rows + np.array([0, 0, n, 0]) for rows, n in zip(trees, firsts, strict=True)]
        )
        ids, position, turn, is_scored = torch.from_numpy(shifted).long().T
        return TurnTokens(ids, position, turn, is_scored.bool())

    def to(self, device: torch.device) -> "TurnTokens":
        return TurnTokens(*(column.to(device) for column in vars(self).values()))
