"""The LightningDataModule of a rater. Sentences are packed into rows, so there is next to no padding."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from pame.config import Config
from pame.data_modules.loaders import MicroBatching, Step, TrainingLoader
from pame.encoding.tokens import NONE
from pame.errors import UserError
from pame.rewriting.corpora.sentences import Sentence, SentenceCorpus

ROW_TOKENS = 96  # longer rows would spend more on attention between sentences, which is masked
Example = tuple[list[int], float]  # token ids, and the target


@dataclass
class Packed:
    """R rows of L tokens hold S sentences, in the order of their first tokens."""

    ids: Tensor  # [R, L]
    position: Tensor  # [R, L], within the sentence; NONE for padding
    target: Tensor  # [S]

    def to(self, device: torch.device) -> "Packed":
        return Packed(self.ids.to(device), self.position.to(device), self.target.to(device))


def pack(examples: Sequence[Example]) -> Packed:
    """Each sentence, from the longest down, goes to the row that has least."""
    count = -(-sum(len(ids) for ids, _ in examples) // max(ROW_TOKENS, *(len(ids) for ids, _ in examples)))
    rows: list[list[Example]] = [[] for _ in range(min(count, len(examples)))]
    loads = [0] * len(rows)
    for example in sorted(examples, key=lambda example: -len(example[0])):
        rows[row := loads.index(min(loads))].append(example)
        loads[row] += len(example[0])
    ids, position = (
        torch.zeros(len(rows), max(loads), dtype=torch.long),
        torch.full((len(rows), max(loads)), NONE),
    )
    for number, (row_examples, load) in enumerate(zip(rows, loads, strict=True)):
        ids[number, :load] = torch.tensor([token for tokens, _ in row_examples for token in tokens])
        position[number, :load] = torch.tensor(
            [place for tokens, _ in row_examples for place in range(len(tokens))]
        )
    return Packed(ids, position, torch.tensor([float(target) for row in rows for _, target in row]))


def _micro_batches(examples: Sequence[Example], limits: MicroBatching) -> list[Packed]:
    count = max(limits.at_least, -(-sum(len(ids) for ids, _ in examples) // limits.most_tokens))
    return [pack(examples[start::count]) for start in range(min(count, len(examples)))]


def _step(examples: Sequence[Example], limits: MicroBatching, rank: int, world_size: int) -> Step:
    tokens = sum(len(ids) for ids, _ in examples)
    return Step(_micro_batches(examples[rank::world_size], limits), tokens, targets=0, labels=len(examples))


class SentenceDataModule(LightningDataModule):
    def __init__(self, corpus: SentenceCorpus, tokenizer: Any, config: Config) -> None:
        super().__init__()
        self.config = config
        self.examples: dict[str, list[Example]] = {}
        for split, at_most in (
            ("train", config.data.train_dialogues),
            ("valid", config.data.valid_dialogues),
        ):
            if not (sentences := _subset(corpus.read(split), at_most, config.seed)):
                raise UserError(f"{corpus.name}: the {split} split is empty. It needs more conversations.")
            texts = [sentence.text for sentence in sentences]
            ids = tokenizer(texts, truncation=True, split_special_tokens=True)["input_ids"]
            self.examples[split] = list(zip(ids, (sentence.target for sentence in sentences), strict=True))

    def train_dataloader(self) -> TrainingLoader:
        assert self.trainer
        return TrainingLoader(self.examples["train"], self.config, self.trainer, _step)

    def val_dataloader(self) -> "_Whole":
        """Each rank scores all of it, which takes seconds."""
        assert self.trainer
        return _Whole(
            _micro_batches(
                self.examples["valid"], MicroBatching.of(self.config, self.trainer.strategy.root_device)
            )
        )

    def digest(self) -> str:
        return hashlib.sha256(repr(self.examples).encode()).hexdigest()[:16]


@dataclass
class _Whole:
    """Lightning would take a list for several loaders."""

    batches: list[Packed]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Packed]:
        return iter(self.batches)


def _subset(sentences: list[Sentence], at_most: int | None, seed: int) -> list[Sentence]:
    conversations = list(dict.fromkeys(sentence.conversation for sentence in sentences))
    if at_most is None or at_most >= len(conversations):
        return sentences
    chosen = set(random.Random(seed).sample(conversations, at_most))
    return [sentence for sentence in sentences if sentence.conversation in chosen]
