"""What a trained model has to beat: its untuned base, and always naming the commonest emotion."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

import torch
from tqdm import tqdm

from pame.config import Config
from pame.data_modules.corpus import Corpus
from pame.data_modules.loaders import ScoringLoader
from pame.dialogue import Dialogue
from pame.distributed.trainer import lone_trainer
from pame.encoding.chat_tree import ChatHabits
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.windows import cut_windows
from pame.errors import SMALLER_BATCHES, curing_out_of_memory
from pame.evaluation.ledger import LabelEntry, ReplyEntry
from pame.evaluation.tally import Tally
from pame.inference.answering import Answering
from pame.model.backbones.base import Backbone
from pame.model.build import read_plain
from pame.model.bundle import Bundle


@torch.inference_mode()
def plain_losses(
    generator: Backbone,
    tokenizer: Tokenizer,
    dialogues: Iterable[Dialogue],
    replies: Callable[[Dialogue], Collection[int]],
) -> list[ReplyEntry]:
    """The base reads one turn a line, and is scored on the very tokens that PAME is."""
    entries, positions = [], generator.shape.max_positions
    for dialogue in tqdm(dialogues, "Scoring", unit="dialogue", disable=None):
        turns, scored = tokenizer.encode_turns(turn.text for turn in dialogue.turns), replies(dialogue)
        for window in cut_windows([*map(len, turns)], positions):
            ids, spans = [tokenizer.bos], {}
            for index in range(window.start, min(window.stop + 1, len(turns))):
                if index > window.first_scored and index in scored:
                    spans[index] = (len(ids), len(ids) + len(turns[index]) + 1)
                ids += [*turns[index], tokenizer.marks.separator]
            states, targets = read_plain(generator, [ids])[0], torch.tensor(ids)
            for index, (start, stop) in spans.items():
                loss = generator.token_losses(states[start - 1 : stop - 1], targets[start:stop]).sum()
                entries.append(ReplyEntry.of(dialogue, index, loss.item(), stop - start))
    return entries


@torch.inference_mode()
def templated_tally(
    bundle: Bundle,
    corpus: Corpus,
    config: Config,
    dialogues: Sequence[Dialogue],
    replies: Callable[[Dialogue], Collection[int]],
    answers: bool,
) -> Tally:
    """The base under its chat template and the system prompt, with no control. It writes if it `answers`."""
    tally = Tally()
    bundle.network.to(device := lone_trainer("`baseline`", config.trainer).strategy.root_device)
    bundle.habits = ChatHabits(names_speakers=not corpus.one_party_replies)
    without_emotion = replace(config.decode, emotion_threshold=math.inf)
    loader = ScoringLoader(bundle.encoder.encode(dialogues, replies), config.decode.batch_size)
    with curing_out_of_memory(SMALLER_BATCHES):
        for [batch] in tqdm(loader, "Scoring", unit="batch", disable=None):
            tally.score(answering := Answering(bundle, batch.to(device), without_emotion))
            if answers:
                tally.replies += zip(batch.branches, answering.replies(config.seed), strict=True)
    return tally


def majority_class(train: Sequence[Dialogue], scored: Sequence[Dialogue]) -> list[LabelEntry]:
    """The commonest label of `train`, given to every labelled turn of `scored`."""
    seen = Counter(turn.emotion for dialogue in train for turn in dialogue.turns if turn.emotion)
    return [
        LabelEntry(f"{dialogue.id}:{index}", dialogue.id, turn.emotion, seen.most_common(1)[0][0])
        for dialogue in scored
        for index, turn in enumerate(dialogue.turns)
        if turn.emotion
    ]
