"""Which of a corpus's dialogues and replies are trained on and scored."""

import random

from pame.config import Config, DataConfig
from pame.data_modules.corpus import Corpus
from pame.dialogue import Dialogue


def training_dialogues(corpus: Corpus, config: Config) -> dict[str, list[Dialogue]]:
    """The train and valid splits, or the seeded subsets that the settings ask for."""
    return {split: used_part(corpus.read(split), split, config) for split in ("valid", "train")}


def used_part(dialogues: list[Dialogue], split: str, config: Config) -> list[Dialogue]:
    """Of a split, in training or in the final test."""
    if split == "test":
        return _test_part(dialogues, config.data)
    at_most = config.data.train_dialogues if split == "train" else config.data.valid_dialogues
    if at_most is None or at_most >= len(dialogues):
        return dialogues
    return random.Random(config.seed).sample(dialogues, at_most)


def scored_dialogues(corpus: Corpus, split: str, settings: DataConfig) -> list[Dialogue]:
    """The whole split, or of the test split a part that is the same for every run, whatever its seed."""
    return _test_part(corpus.read(split), settings) if split == "test" else corpus.read(split)


def _test_part(dialogues: list[Dialogue], settings: DataConfig) -> list[Dialogue]:
    if (at_most := settings.test_dialogues) is None or at_most >= len(dialogues):
        return dialogues
    return [
        dialogues[index]
        for index in sorted(random.Random(settings.split_seed).sample(range(len(dialogues)), at_most))
    ]


def scored_replies(corpus: Corpus, dialogue: Dialogue, settings: DataConfig) -> list[int]:
    turns, replies = dialogue.turns, corpus.replies(dialogue)
    if settings.speaker_changes_only:
        return [reply for reply in replies if turns[reply].speaker != turns[reply - 1].speaker]
    return replies
