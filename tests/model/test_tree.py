"""The tree computes what one reply at a time would, and nothing leaks backwards or sideways."""

import random
from dataclasses import replace

import pytest
import torch

from pame.config import DecodeConfig
from pame.dialogue import Dialogue
from pame.encoding.tokens import NONE
from pame.inference.answering import Answering
from pame.model.network import emotion_losses
from support.made_up import (
    ABLATIONS,
    LABELS,
    batch_of,
    every_reply,
    lively_bundle,
    random_dialogues,
    random_pictures,
    random_turn,
)


@pytest.fixture(scope="module", params=ABLATIONS, ids=str)
def bundle(base, request):
    return lively_bundle(base, positions=96, **request.param)


def branches_of(batch):
    return batch.tokens[batch.tokens.in_branch]


@torch.no_grad()
def results(bundle, dialogues, pictures=random_pictures):
    """By reply: its token losses, the emotion logits of the turn that it answers, and a sampled reply."""
    batch = batch_of(bundle, dialogues, pictures=pictures)
    context, logits = bundle.network.prefill(batch)
    losses, turns = (
        bundle.network.score(branches_of(batch), context),
        batch.tokens.turn[batch.tokens.target != NONE],
    )
    replies = Answering(bundle, batch, DecodeConfig(max_steps=5)).token_ids(seed=0)
    return {
        branch.id: (losses[turns == branch.turn], logits[branch.turn], torch.tensor(reply))
        for branch, reply in zip(batch.branches, replies, strict=True)
    }


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def with_turn(dialogue, index, turn):
    return replace(dialogue, turns=(*dialogue.turns[:index], turn, *dialogue.turns[index + 1 :]))


def test_loss_and_gradients_equal_those_of_one_reply_at_a_time(bundle):
    network, dialogues = bundle.network, random_dialogues(0, 3)

    def loss(batch):
        output = network(batch)
        return output.token_losses.sum(), emotion_losses(output.emotion_logits, batch.label)

    def gradients(total):
        return torch.autograd.grad(total, list(network.parameters()), materialize_grads=True)

    replies, emotions = loss(batch_of(bundle, dialogues))
    whole, parts = replies + emotions.sum(), 0
    for dialogue in dialogues:
        for index, turn in enumerate(dialogue.turns):
            history = replace(dialogue, turns=dialogue.turns[: index + 1])
            if turn.emotion:
                parts += loss(batch_of(bundle, [history], lambda _: []))[1][-1]
            if index:
                parts += loss(batch_of(bundle, [history], lambda d: [len(d.turns) - 1]))[0]
    torch.testing.assert_close(whole, parts, rtol=1e-5, atol=0)
    torch.testing.assert_close(gradients(whole), gradients(parts), rtol=1e-3, atol=1e-3)


@torch.no_grad()
def test_two_cached_passes_equal_the_training_pass(bundle):
    batch = batch_of(bundle, random_dialogues(1, 4, turns=(2, 20)))
    context, logits = bundle.network.prefill(batch)
    output = bundle.network(replace(batch, label=logits.argmax(1)))
    assert_same(
        (output.token_losses, output.emotion_logits),
        (bundle.network.score(branches_of(batch), context), logits),
    )


def test_a_dialogues_results_do_not_depend_on_its_batch(bundle):
    dialogues = random_dialogues(2, 6, turns=(2, 16))
    alone = {name: value for dialogue in dialogues for name, value in results(bundle, [dialogue]).items()}
    assert_same(results(bundle, dialogues), alone)
    assert_same(results(bundle, dialogues[::-1]), alone)


@pytest.mark.parametrize("seed", range(4))
def test_a_later_turn_changes_no_earlier_prediction(bundle, seed):
    rng, (dialogue,) = random.Random(seed), random_dialogues(seed, 1, turns=(4, 24))
    index = rng.randrange(2, len(dialogue.turns) - 1)
    other = replace(
        random_turn(rng), speaker=dialogue.turns[index].speaker, text="far far far far far far far"
    )
    before, after = results(bundle, [dialogue]), results(bundle, [with_turn(dialogue, index, other)])
    for reply in range(1, index):
        assert_same(before[f"{dialogue.id}:{reply}"], after[f"{dialogue.id}:{reply}"])
    # The changed turn is itself a reply, and what the model says in its place has not seen it.
    assert_same(before[f"{dialogue.id}:{index}"][1:], after[f"{dialogue.id}:{index}"][1:])
    assert not torch.allclose(before[f"{dialogue.id}:{index + 1}"][1], after[f"{dialogue.id}:{index + 1}"][1])


def test_a_picture_reaches_only_its_turn_and_the_reply_to_it(bundle):
    (dialogue,) = random_dialogues(3, 1, turns=(5, 5))
    before = results(bundle, [dialogue])
    after = results(
        bundle, [dialogue], lambda d, n: (lambda: torch.eye(3, 6)) if n == 2 else random_pictures(d, n)
    )
    for reply in every_reply(dialogue):
        name, sees_it = f"{dialogue.id}:{reply}", reply == 3 and bundle.network.settings.vision
        for part in (0, 1):
            assert torch.allclose(before[name][part], after[name][part], atol=1e-4) != sees_it


def test_gold_labels_change_nothing_that_is_evaluated(bundle):
    rng, dialogues = random.Random(0), random_dialogues(4, 4)
    relabelled = [
        Dialogue(d.id, tuple(replace(turn, emotion=rng.choice([*LABELS, None])) for turn in d.turns))
        for d in dialogues
    ]
    assert_same(results(bundle, dialogues), results(bundle, relabelled))
    trained_on = [
        bundle.network(batch_of(bundle, version)).token_losses for version in (dialogues, relabelled)
    ]
    assert not torch.allclose(*trained_on)


def test_personality_matters_unless_ablated(bundle):
    (dialogue,) = random_dialogues(5, 1, turns=(2, 2))
    losses = [
        results(bundle, [with_turn(dialogue, 0, replace(dialogue.turns[0], personality=kind))])[
            f"{dialogue.id}:1"
        ][0]
        for kind in ("INTJ", "ESFP")
    ]
    assert torch.allclose(*losses) != bundle.network.settings.personality


def test_training_drops_pictures(base):
    bundle = lively_bundle(base, dropout=0.0, picture_dropout=1.0)
    dialogues = random_dialogues(6, 3)
    blind = bundle.network(batch_of(bundle, dialogues, pictures=None)).token_losses
    assert not torch.allclose(bundle.network(batch_of(bundle, dialogues)).token_losses, blind)
    assert_same(bundle.network.train()(batch_of(bundle, dialogues)).token_losses, blind)


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu(base):
    bundle = lively_bundle(base)
    batch = batch_of(bundle, random_dialogues(7, 8))
    expected = bundle.network(batch).token_losses
    losses = bundle.network.cuda()(batch.to(torch.device("cuda"))).token_losses
    torch.testing.assert_close(losses.cpu(), expected, atol=1e-3, rtol=1e-3)
