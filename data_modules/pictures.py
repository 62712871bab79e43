"""`pame features`, and the pictures that training takes from the store."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from pame.config import Config
from pame.data_modules.corpora import open_corpus
from pame.data_modules.corpus import Corpus
from pame.dialogue import Dialogue
from pame.errors import FEWER_FRAMES, UserError, curing_out_of_memory
from pame.features.encoder import Recipe
from pame.features.media import require_most, with_media
from pame.features.store import FeatureStore, StoredPictures

SAMPLED_PICTURES = 512


@curing_out_of_memory(FEWER_FRAMES)
def extract_corpus(config: Config) -> dict[str, Any]:
    """Fill the store for a whole corpus, and report on it."""
    corpus = open_corpus(config.data)
    shelves = corpus.shelves()
    if not any(any(with_media(dialogues)) for dialogues in shelves.values()):
        raise UserError(f"{corpus.name} has no clips or images. {corpus.media_hint}")
    for dialogues in shelves.values():
        require_most(dialogues)  # before hours are spent on the other splits
    with closing(FeatureStore(config.vision)) as store:
        made = {shelf: store.pictures(corpus.name, shelf, dialogues) for shelf, dialogues in shelves.items()}
        return {
            "encoder": store.name,
            "store": str(store.root / store.recipe.key / corpus.name),
            "splits": {
                shelf: {
                    "turns": sum(len(dialogue.turns) for dialogue in shelves[shelf]),
                    "with_picture": len(pictures.by_turn),
                    "encoded": pictures.encoded,
                }
                for shelf, pictures in made.items()
            },
            "problems": [problem for pictures in made.values() for problem in pictures.problems],
        }


@curing_out_of_memory(FEWER_FRAMES)
def training_pictures(
    corpus: Corpus, splits: Mapping[str, Sequence[Dialogue]], config: Config
) -> tuple[dict[str, StoredPictures], Recipe | None]:
    """Each split's pictures and how they were made, or neither if there is no picture to train on."""
    if not (config.model.vision and any(with_media(splits["train"]))):
        return {}, None
    for dialogues in splits.values():
        require_most(dialogues)
    with closing(FeatureStore(config.vision)) as store:
        made = {split: store.pictures(corpus.name, corpus.shelf(split), ds) for split, ds in splits.items()}
        good, bad = made["train"].by_turn, made["train"].problems
        if len(bad) > len(good):
            raise UserError(
                f"{len(bad):,} of {len(bad) + len(good):,} training clips or images give no picture, such as "
                f"{bad[0]}. Fetch them again, or train with `-c no_vision`."
            )
        return made, store.recipe


def visual_width(pictures: StoredPictures) -> int:
    return next(iter(pictures.by_turn.values()))().shape[1]


def sample_tokens(pictures: StoredPictures) -> Tensor:
    """[visual tokens, width], from a few hundred pictures spread over the split."""
    every = list(pictures.by_turn.values())
    return torch.cat([picture() for picture in every[:: 1 + len(every) // SAMPLED_PICTURES]])
