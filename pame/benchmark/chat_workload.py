"""The model and the dialogues of the `chat` recipe's races, as PAME's trees and as the peers' rows."""

import math
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pame.benchmark.lap import Unavailable
from pame.benchmark.plain import one_device
from pame.benchmark.rows import Row, in_batches, shared_length
from pame.config import Config
from pame.data_modules.corpora import open_corpus
from pame.data_modules.hindsight import Hindsight
from pame.data_modules.selection import scored_replies
from pame.dialogue import Controls, Dialogue
from pame.encoding.phrasing import PHRASINGS
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tree import Branch, Tree
from pame.errors import UserError
from pame.inference.controls import settle_controls
from pame.inference.loading import load_for_answering
from pame.model.build import from_base
from pame.model.bundle import Bundle
from pame.runs.saved_model import save_bundle

TRAINED_TIMES, ANSWERED_TIMES = 4, 8  # of `--dialogues`
GROUPED_STEPS = 50  # that transformers' `group_by_length` sorts at once in a long run
# Every contender writes the same tokens, by rules that all of them have.
GREEDY: dict[str, Any] = {
    "top_p": 0.0,
    "top_k": 0,
    "num_beams": 1,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
}


@dataclass(frozen=True)
class Sample:
    """A dialogue. Both kinds of rows have one for each reply."""

    tree: Tree
    rows: list[Row]
    bare_tree: Tree  # without controls
    bare_rows: list[Row]


@dataclass(frozen=True)
class ChatWorkload:
    config: Config
    folder: Path  # holds PAME's model. Its adapters are fresh, so it computes what the base does.
    base: str
    tokenizer: Tokenizer
    answering_dtype: torch.dtype
    first_step: list[Sample]  # before the clock starts
    steps: list[list[Sample]]
    warm_up: Sample  # answered before the clock starts
    answered: list[Sample]
    streamed: list[Sample]  # each one's last reply

    @property
    def unwritten(self) -> list[int]:
        """No reply may end early."""
        marks = self.tokenizer.marks
        return [marks.end, *marks.other_ends, *marks.banned]


def draw_chat_workload(config: Config, size: int, folder: Path) -> ChatWorkload:
    settings, steps = config.model, config.decode.max_steps
    if settings.random_width or not (settings.lora_rank and settings.chat_template):
        raise Unavailable("The settings are not those of `chat` on a pretrained base with adapters.")
    if settings.bits:
        raise Unavailable("The peers hold the base whole. Leave out model.bits.")
    # A fresh emotion head is sure of nothing, so the prompts are known before it has run.
    config = replace(config, decode=replace(config.decode, min_steps=steps, emotion_threshold=1.0, **GREEDY))
    torch.manual_seed(config.seed)
    try:
        corpus = open_corpus(config.data, media=False)
        train, test = corpus.read("train"), corpus.read("test")
        if not corpus.one_party_replies:
            raise UserError(f"Anyone replies in {corpus.name}. Name the assistant with data.replies_by.")
        bundle = from_base(settings, corpus.labels)
    except UserError as error:
        raise Unavailable(str(error)) from None
    replies, rng = partial(scored_replies, corpus, settings=config.data), random.Random(config.seed)
    batch_size = config.data.batch_size
    count = math.ceil(TRAINED_TIMES * size / batch_size)
    train, test = (
        rng.sample(usable := [*filter(replies, split)], min(most, len(usable)))
        for split, most in (
            (train, max(GROUPED_STEPS, count + 1) * batch_size),
            (test, ANSWERED_TIMES * size + 1),
        )
    )
    hindsight = Hindsight(train, replies, bundle.indicator, config, bundle.habits.phrasing)
    bundle.habits = hindsight.habits(False, bundle.habits)
    trained, tested = _samples(bundle, train, replies, hindsight), _samples(bundle, test, replies)
    if len(trained) < 2 * batch_size or len(tested) < 2:
        raise Unavailable(f"{corpus.name} is too small: this takes two steps, and two test dialogues.")
    first_step, *groups = _grouped_by_length(trained, batch_size)
    count = min(count, len(groups))
    timed = [groups[(2 * number + 1) * len(groups) // (2 * count)] for number in range(count)]
    save_bundle(bundle, folder)
    base = (bundle.network.generator.origin or {})["base"]
    loaded = load_for_answering(folder, config, one_device(config).strategy.root_device)
    dtype = loaded.network.generator.input_embeddings.weight.dtype
    warm_up, *answered = tested
    return ChatWorkload(
        config, folder, base, bundle.tokenizer, dtype, first_step, timed, warm_up, answered, answered[:size]
    )


def chat_row(bundle: Bundle, branch: Branch, controls: Controls) -> Row:
    """A reply and all before it, written out under the template."""
    tokenizer, dialogue = bundle.tokenizer, branch.dialogue
    template = tokenizer.template
    assert template
    turns = dialogue.turns[: branch.answers + 1]
    by_assistant = [turn.speaker.casefold() == branch.replier.casefold() for turn in turns]
    parts = template.root(dialogue.system or bundle.network.settings.system_prompt, by_assistant[0])
    markup = [*map(template.between, by_assistant, by_assistant[1:]), template.before_reply(by_assistant[-1])]
    parts += [part for turn, after in zip(turns, markup, strict=True) for part in (turn.text, after)]
    note, lead = PHRASINGS[bundle.habits.phrasing].around_markup(controls)
    parts[-2] += note
    prompt = tokenizer.encode_marked_up(*parts, lead.rstrip(" "))
    whole = tokenizer.encode_marked_up(*parts, lead + branch.reference)
    shared = shared_length(prompt, whole)
    return Row(whole[:shared], [*whole[shared:], tokenizer.end])


def _samples(
    bundle: Bundle,
    dialogues: Sequence[Dialogue],
    replies: Callable[[Dialogue], Collection[int]],
    hindsight: Hindsight | None = None,
) -> list[Sample]:
    """Without `hindsight`, the rows have the controls that PAME will choose for its replies."""

    def controls(tree: Tree, branch: Branch) -> Controls:
        speaker = tree.turns[branch.turn].personality
        return hindsight(branch) if hindsight else settle_controls(bundle, Controls(), None, speaker)

    bare = bundle.encoder.encode(dialogues, replies)
    trees = bundle.encoder.encode(dialogues, replies, hindsight=hindsight) if hindsight else bare
    return [
        Sample(
            tree,
            [chat_row(bundle, branch, controls(tree, branch)) for branch in tree.branches],
            bare_tree,
            [chat_row(bundle, branch, Controls()) for branch in tree.branches],
        )
        for tree, bare_tree in zip(trees, bare, strict=True)
        if tree.branches and tree.start == 0  # a row has no later window
    ]


def _grouped_by_length(samples: Sequence[Sample], size: int) -> list[list[Sample]]:
    """Whole steps, the longest first. A peer then pads as little as in a long run."""
    ordered = sorted(samples, key=lambda sample: -len(sample.bare_rows[-1]))
    return [step for step in in_batches(ordered, size) if len(step) == size]
