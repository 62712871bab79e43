"""The LightningDataModule, which serves any corpus as batches of trees."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset, Sampler

from pame.config import Config, DataConfig
from pame.data_modules.corpora import open_corpus
from pame.data_modules.corpus import Corpus
from pame.data_modules.sampler import EpochSampler
from pame.dialogue import Dialogue
from pame.encoding.batch import collate
from pame.encoding.tree import Pictures, Tree, TreeEncoder
from pame.errors import UserError


def configured_corpus(settings: DataConfig) -> Corpus:
    return open_corpus(settings.name, Path(settings.root).expanduser() if settings.root else None)


def scored_replies(corpus: Corpus, dialogue: Dialogue, settings: DataConfig) -> list[int]:
    turns, replies = dialogue.turns, corpus.replies(dialogue)
    if settings.speaker_changes_only:
        return [reply for reply in replies if turns[reply].speaker != turns[reply - 1].speaker]
    return replies


def tree_loader(trees: Sequence[Tree], batch_size: int, sampler: Sampler[int] | None = None) -> DataLoader:
    # No workers: the trees are ready, and joining them is far quicker than a step.
    return DataLoader(cast(Dataset, trees), batch_size, sampler=sampler, collate_fn=collate)


class DialogueDataModule(LightningDataModule):
    """Tokens, personalities and trees are computed once for each split, on first use."""

    def __init__(
        self, corpus: Corpus, encoder: TreeEncoder, config: Config, pictures: Pictures | None = None
    ) -> None:
        super().__init__()
        self.corpus, self.encoder, self.config, self.pictures = corpus, encoder, config, pictures
        self._trees: dict[tuple[str, int | None], list[Tree]] = {}

    def trees(self, split: str, at_most: int | None = None) -> list[Tree]:
        """The trees of the whole split, or of a seeded choice of `at_most` dialogues."""
        if (split, at_most) not in self._trees:
            dialogues = self.corpus.read(split)
            if at_most is not None and at_most < len(dialogues):
                dialogues = random.Random(self.config.seed).sample(dialogues, at_most)
            trees = self.encoder.encode(
                dialogues,
                lambda dialogue: scored_replies(self.corpus, dialogue, self.config.data),
                self.pictures,
            )
            if not any(tree.branches for tree in trees):
                raise UserError(
                    f"{self.corpus.name}: the {split} split has no reply. A dialogue needs two turns."
                )
            self._trees[split, at_most] = trees
        return self._trees[split, at_most]

    @property
    def train_trees(self) -> list[Tree]:
        return self.trees("train", self.config.data.train_dialogues)

    @property
    def valid_trees(self) -> list[Tree]:
        return self.trees("valid", self.config.data.valid_dialogues)

    def train_dataloader(self) -> DataLoader:
        sampler = EpochSampler(len(self.train_trees), self.config.seed)
        return tree_loader(self.train_trees, self.config.data.batch_size, sampler)

    def val_dataloader(self) -> DataLoader:
        return tree_loader(self.valid_trees, self.config.decode.batch_size)
