import random
from dataclasses import replace

import pytest
import torch
from transformers import TopPLogitsWarper

from pame.config import DecodeConfig
from pame.encoding.tokens import Role, Tokens
from pame.inference.answering import Answering
from pame.inference.decoding import sample_nucleus
from support.made_up import ABLATIONS, batch_of, lively_bundle, random_dialogues


@torch.no_grad()
def cached(bundle, dialogues, settings, seed=0):
    batch = batch_of(bundle, dialogues)
    return Answering(bundle, batch).token_ids(settings, seed)


@torch.no_grad()
def uncached(bundle, dialogue, reply, settings):
    """Reads the whole path again for every word."""
    network, tokenizer = bundle.network, bundle.tokenizer
    batch = batch_of(bundle, [dialogue], lambda _: [reply])
    emotion, stream = network(batch).emotion_logits.argmax(1), random.Random(f"0:{batch.branches[0].draw}")
    tokens, words = batch.tokens[batch.tokens.role != Role.BRANCH_TEXT], []
    while len(words) < settings.max_steps:
        logits = network.logits(*network.read(tokens, network.context(batch, emotion, use_cache=False)))[-1:]
        logits[0, tokenizer.bos] = -torch.inf
        if not words:
            logits[0, tokenizer.end] = -torch.inf
        word = sample_nucleus(logits, settings.top_p, [stream])
        if word == tokenizer.end:
            break
        words.append(word.item())
        tip = replace(
            tokens[-1:], id=word, position=tokens.position[-1:] + 1, role=torch.tensor([Role.BRANCH_TEXT])
        )
        tokens = Tokens.join([tokens, tip])
    return words


@pytest.mark.parametrize("ablation", ABLATIONS, ids=str)
@pytest.mark.parametrize("top_p", [0.0, 0.8])
def test_cached_decoding_equals_uncached(base, ablation, top_p):
    bundle, dialogues = lively_bundle(base, **ablation), random_dialogues(0, 3)
    # Make the end likely, so that replies leave the batch at different steps.
    logits = bundle.network.logits
    bundle.network.logits = lambda *states: (
        logits(*states) + 4.5 * (torch.arange(size) == bundle.tokenizer.end)
    )
    size, settings = bundle.network.generator.shape.vocab_size, DecodeConfig(top_p, max_steps=12)
    replies = cached(bundle, dialogues, settings)
    assert replies == [uncached(bundle, d, n, settings) for d in dialogues for n in range(1, len(d.turns))]
    assert all(1 <= len(reply) <= 12 for reply in replies)
    assert top_p == 0 or len({len(reply) for reply in replies}) > 2


def test_the_seed_decides_the_replies(base):
    bundle, dialogues = lively_bundle(base), random_dialogues(0, 2)
    first, again, other = (cached(bundle, dialogues, DecodeConfig(max_steps=4), seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("top_p", [0.05, 0.5, 0.8, 1.0])
def test_sampling_follows_hugging_faces_nucleus(top_p):
    logits = 1.5 * torch.randn(1, 30, generator=torch.Generator().manual_seed(0))
    expected = TopPLogitsWarper(top_p)(None, logits).softmax(1)[0]
    draws = 20_000
    words = sample_nucleus(logits.expand(draws, -1), top_p, [random.Random(0)] * draws)
    shares = words.bincount(minlength=30) / draws
    assert not shares[expected == 0].any()
    torch.testing.assert_close(shares, expected, atol=0.012, rtol=0)
