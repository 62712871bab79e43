"""Emphasis, against losses that are worked out from the stock model's logits."""

from collections import Counter
from math import log

import pytest
import torch
from torch.nn.functional import cross_entropy

from pame.config import Config, ModelConfig
from pame.data_modules.hindsight import Hindsight
from pame.dialogue import Controls, Dialogue, Turn
from pame.encoding.batch import collate
from pame.encoding.tokens import NONE
from pame.training.emphasis import MOST_TYPICAL, PRIOR_COUNT, Emphasis
from support.families import chat_bundle, path_of, save_family, stock_model
from support.made_up import every_reply

KINDS = [("joy", "wishing", "EF", "good luck!"), ("sadness", "questioning", "IT", "why? why?")]


@pytest.mark.parametrize("family", ["llama", "gemma2"])  # the second caps its logits
def test_a_steered_reply_has_to_beat_the_words_that_are_typical_of_its_controls(tmp_path, family):
    base = save_family(tmp_path, family)
    bundle, model = chat_bundle(base), stock_model(base)
    dialogues = [
        Dialogue(str(n), (Turn("A", "red", emotion), Turn("B", text, intent=intent, personality=persona)))
        for n, (emotion, intent, persona, text) in enumerate(KINDS * 40)
    ]
    hindsight = Hindsight(
        dialogues, every_reply, bundle.indicator, Config(model=ModelConfig(control_dropout=0.5))
    )
    trees = bundle.encoder.encode(dialogues, every_reply, hindsight=hindsight)
    emphasis = Emphasis(trees, hindsight, bundle.network.generator.shape.vocab_size, strength=2)
    said = [
        Counter(id for tree in trees[kind::2] for id in tree.rows[:, -1] if id != NONE) for kind in (0, 1)
    ]
    usual, batch, expected = said[0] + said[1], collate(trees[:20]), []
    for number, branch in enumerate(batch.branches):
        path, shown, own = batch.tokens[path_of(batch.tokens, branch)], hindsight(branch), said[number % 2]
        # Here a reply's emotion, intent and letters all have the same words.
        pushes = (shown != Controls()) + bool(shown.intent) + len(shown.persona or "") ** 0.5
        logits = model(path.id[None]).logits[0]
        for id, count in usual.items():
            typical = log((own[id] + PRIOR_COUNT) / (count * own.total() / usual.total() + PRIOR_COUNT))
            logits[:, id] -= 2 * pushes * max(-MOST_TYPICAL, min(MOST_TYPICAL, typical))
        predicts = path.target != NONE
        expected.append(cross_entropy(logits[predicts], path.target[predicts], reduction="none"))
    assert {hindsight(branch) == Controls() for branch in batch.branches} == {True, False}
    losses = bundle.network(batch, emphasis(batch)).token_losses
    torch.testing.assert_close(losses, torch.cat(expected), atol=1e-3, rtol=1e-4)
