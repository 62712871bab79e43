"""Trees -> each turn's emotion and type, with no reply written."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from pame.encoding.batch import collate
from pame.encoding.tree import Tree
from pame.errors import SMALLER_BATCHES, curing_out_of_memory
from pame.model.bundle import Bundle


@dataclass(frozen=True)
class Label:
    """What a model perceives in a turn, from it and the turns before it."""

    id: str  # the dialogue's, a colon, and the turn's index from 0
    speaker: str
    text: str
    emotion: str | None  # None if the model was trained without labels
    personality: str
    emotion_probabilities: dict[str, float]
    personality_probabilities: dict[str, float]
    streams: tuple[str, ...]  # that it perceived besides the text


@torch.no_grad()
@curing_out_of_memory(SMALLER_BATCHES)
def label_trees(bundle: Bundle, trees: Sequence[Tree], batch_size: int) -> list[Label]:
    """In the order of the turns, on the device where the network is."""
    network, labels = bundle.network, []
    for start in range(0, len(trees), batch_size):
        batch = collate(part := trees[start : start + batch_size]).to(next(network.parameters()).device)
        rows = iter(bundle.emotion_chances(network(batch).emotion_logits))
        for tree in part:
            for index, encoded in enumerate(tree.turns, tree.start):
                chances, turn = dict(zip(network.labels, next(rows), strict=True)), tree.dialogue.turns[index]
                if index >= tree.start + tree.context:
                    labels.append(
                        Label(
                            id=f"{tree.dialogue.id}:{index}",
                            speaker=turn.speaker,
                            text=turn.text,
                            emotion=max(chances, key=chances.__getitem__, default=None),
                            personality=encoded.personality.type,
                            emotion_probabilities=chances,
                            personality_probabilities=encoded.personality.probabilities,
                            streams=tuple(sorted(encoded.streams)),
                        )
                    )
    return labels
