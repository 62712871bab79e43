"""The LightningDataModule, which serves any corpus as batches of trees."""

import random
from collections.abc import Mapping, Sequence
from typing import cast

from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset, Sampler

from pame.config import Config, DataConfig
from pame.data_modules.corpus import Corpus
from pame.data_modules.sampler import EpochSampler
from pame.dialogue import Dialogue
from pame.encoding.batch import collate
from pame.encoding.tree import Pictures, Tree, TreeEncoder
from pame.errors import UserError


def training_dialogues(corpus: Corpus, config: Config) -> dict[str, list[Dialogue]]:
    """The train and valid splits, or the seeded subsets that the settings ask for."""
    splits = {}
    for split, at_most in (("valid", config.data.valid_dialogues), ("train", config.data.train_dialogues)):
        dialogues = corpus.read(split)
        is_subset = at_most is not None and at_most < len(dialogues)
        splits[split] = random.Random(config.seed).sample(dialogues, at_most or 0) if is_subset else dialogues
    return splits


def scored_replies(corpus: Corpus, dialogue: Dialogue, settings: DataConfig) -> list[int]:
    turns, replies = dialogue.turns, corpus.replies(dialogue)
    if settings.speaker_changes_only:
        return [reply for reply in replies if turns[reply].speaker != turns[reply - 1].speaker]
    return replies


def tree_loader(trees: Sequence[Tree], batch_size: int, sampler: Sampler[int] | None = None) -> DataLoader:
    # No workers: the trees are ready, and joining them is far quicker than a step.
    return DataLoader(cast(Dataset, trees), batch_size, sampler=sampler, collate_fn=collate)


class DialogueDataModule(LightningDataModule):
    """Tokens, personalities and trees are computed once, for each of the given splits."""

    def __init__(
        self,
        corpus: Corpus,
        splits: Mapping[str, Sequence[Dialogue]],
        pictures: Mapping[str, Pictures],
        encoder: TreeEncoder,
        config: Config,
    ) -> None:
        super().__init__()
        self.corpus, self.config = corpus, config
        self.trees: dict[str, list[Tree]] = {}
        for split, dialogues in splits.items():
            self.trees[split] = encoder.encode(
                dialogues, lambda dialogue: scored_replies(corpus, dialogue, config.data), pictures.get(split)
            )
            if not any(tree.branches for tree in self.trees[split]):
                raise UserError(f"{corpus.name}: the {split} split has no reply. A dialogue needs two turns.")

    def train_dataloader(self) -> DataLoader:
        sampler = EpochSampler(len(self.trees["train"]), self.config.seed)
        return tree_loader(self.trees["train"], self.config.data.batch_size, sampler)

    def val_dataloader(self) -> DataLoader:
        return tree_loader(self.trees["valid"], self.config.decode.batch_size)
