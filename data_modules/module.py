"""The LightningDataModule, which serves any corpus as batches of trees."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from lightning.pytorch import LightningDataModule

from pame.config import Config
from pame.data_modules.corpus import Corpus
from pame.data_modules.loaders import ScoringLoader, TrainingLoader
from pame.data_modules.selection import scored_replies
from pame.dialogue import TYPES, VISION, Controls, Dialogue
from pame.encoding.tokens import NONE
from pame.encoding.tree import Branch, Tree, TreeEncoder
from pame.errors import UserError
from pame.features.stream import Stream


class DialogueDataModule(LightningDataModule):
    """Tokens, personalities and trees are computed once, for each of the given splits."""

    def __init__(
        self,
        corpus: Corpus,
        splits: Mapping[str, Sequence[Dialogue]],
        streams: Mapping[str, Mapping[str, Stream]],
        encoder: TreeEncoder,
        config: Config,
        hindsight: Callable[[Branch], Controls] | None = None,
        labels_only: bool = False,
    ) -> None:
        """`hindsight` gives the controls of the train split's replies.

        With `labels_only` a split needs no reply, and beside an emotion encoder it gets none.
        """
        super().__init__()
        self.corpus, self.config, self.encoder = corpus, config, encoder
        self.splits, self.streams = splits, streams
        self.skips_replies = labels_only and encoder.turn_tokenizer is not None
        self.trees: dict[str, list[Tree]] = {}
        for split, dialogues in splits.items():
            encode = (
                partial(encoder.encode, hindsight=hindsight)
                if hindsight and split == "train"
                else encoder.encode
            )
            self.trees[split] = encode(dialogues, self._replies, streams.get(split))
            if labels_only and not any(label != NONE for tree in self.trees[split] for label in tree.labels):
                raise UserError(
                    f"{corpus.name}: the {split} split has no label, and optim.reply_weight is 0."
                )
            if not (labels_only or any(tree.branches for tree in self.trees[split])):
                corpus.require_replier(dialogues)
                raise UserError(
                    f"{corpus.name}: the {split} split has no reply. A dialogue needs two turns, unless a "
                    "model learns only labels, with optim.reply_weight=0."
                )

    def train_dataloader(self) -> TrainingLoader:
        assert self.trainer
        return TrainingLoader(self.trees["train"], self.config, self.trainer)

    def val_dataloader(self) -> ScoringLoader:
        assert self.trainer
        place = self.trainer.global_rank, self.trainer.world_size
        return ScoringLoader(self.trees["valid"], self.config.decode.batch_size, *place)

    def samples(self, count: int) -> list[Tree]:
        """Validation dialogues from all over the split, each with a branch for its last reply alone."""
        dialogues = [dialogue for dialogue in self.splits["valid"] if self._replies(dialogue)]
        chosen = dialogues[:: max(1, len(dialogues) // max(1, count))][:count]
        trees = self.encoder.encode(chosen, lambda d: self._replies(d)[-1:], self.streams.get("valid"))
        return [tree for tree in trees if tree.branches]

    def digest(self, as_first_read: bool = False) -> str:
        """Tells whether two runs, or two ranks, read the same tokens, labels and streams."""
        digest = hashlib.sha256()
        for split, trees in self.trees.items():
            reread = self.streams.get(split, {}).get(VISION, Stream()).reread() if as_first_read else set()
            for tree in trees:
                blind = [
                    (VISION not in turn.streams) != ((tree.dialogue.id, index) in reread)
                    for index, turn in enumerate(tree.turns, tree.start)
                ]
                turns = [
                    (t.label, TYPES.index(t.personality.type), b)
                    for t, b in zip(tree.turns, blind, strict=True)
                ]
                digest.update(tree.rows.tobytes() + repr(turns).encode())
        for streams in self.streams.values():
            for name in sorted(streams.keys() - {VISION}):
                digest.update(repr([name, streams[name].digest, *streams[name].by_turn]).encode())
        return digest.hexdigest()[:16]

    def _replies(self, dialogue: Dialogue) -> list[int]:
        return [] if self.skips_replies else scored_replies(self.corpus, dialogue, self.config.data)
