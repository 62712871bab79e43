"""The keys and values of a dialogue's turns, kept for the next reply."""

from itertools import takewhile

from torch import Tensor

from pame.encoding.batch import Batch
from pame.model.attention import TreeAttention
from pame.model.network import Context, Network


class TrunkCache:
    """It serves any tree, and reads again from the first turn that differs, so it cannot go stale."""

    def __init__(self) -> None:
        self.attention: TreeAttention | None = None
        self.turns: list[object] = []

    def prefill(self, network: Network, batch: Batch) -> tuple[Context, Tensor]:
        """As `Network.prefill`, with logits from the first turn that was read now."""
        trunk = batch.tokens[~batch.tokens.in_branch]
        ids = trunk.id.cpu().split(trunk.turn.bincount().tolist())
        # A picture changes no key or value.
        turns: list[object] = [
            (read.tolist(), turn.speaker, turn.personality)
            for read, turn in zip(ids, batch.turns, strict=True)
        ]
        # The last turn is always read, for its emotion.
        same = takewhile(lambda pair: pair[0] == pair[1], zip(turns[:-1], self.turns, strict=False))
        self.turns = [turn for turn, _ in same]  # all that is whole, should the pass be interrupted
        context, logits = network.prefill(batch, self.attention if self.turns else None, len(self.turns))
        self.attention, self.turns = context.attention, turns
        return context, logits
