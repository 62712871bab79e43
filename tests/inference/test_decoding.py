import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from transformers import (
    AutoTokenizer,
    GenerationMixin,
    GPT2Config,
    PreTrainedModel,
    TopKLogitsWarper,
    TopPLogitsWarper,
)
from transformers.modeling_outputs import CausalLMOutput

from pame.config import DecodeConfig
from pame.dialogue import Controls
from pame.encoding.batch import collate
from pame.encoding.phrasing import PHRASINGS
from pame.encoding.tokens import Role, Tokens
from pame.inference.answering import Answering
from pame.inference.decoding import PLAUSIBLE, sample, sample_nucleus
from support.families import chat_bundle, chats, save_family, stock_model
from support.made_up import ABLATIONS, batch_of, lively_bundle, random_dialogues


@torch.no_grad()
def cached(bundle, dialogues, settings, seed=0):
    batch = batch_of(bundle, dialogues)
    return Answering(bundle, batch, settings).token_ids(seed)


@torch.no_grad()
def uncached(bundle, dialogue, reply, settings):
    """Reads the whole path again for every word."""
    network, tokenizer = bundle.network, bundle.tokenizer
    batch = batch_of(bundle, [dialogue], lambda _: [reply])
    emotion, stream = network(batch).emotion_logits.argmax(1), random.Random(f"1:{batch.branches[0].draw}")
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
    replies = cached(bundle, dialogues, settings, seed=1)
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


GREEDY = DecodeConfig(top_p=0, max_steps=8)
ASKED = [{"intent": "wishing", "persona": "EF"}, {}, {"emotion": "joy"}, {"intent": "questioning"}]
RULES = [
    {},
    {"repetition_penalty": 1.6},
    {"no_repeat_ngram_size": 2, "min_steps": 4},
    {"num_beams": 2},
    {"num_beams": 3, "length_penalty": 0.0},
    {"num_beams": 3, "length_penalty": -1.0, "min_steps": 3},
    {"num_beams": 5, "length_penalty": 2.0},
    {"num_beams": 4, "repetition_penalty": 1.4, "no_repeat_ngram_size": 2},
]


def favour(head, ids, by):
    """A random model would seldom end a reply or repeat itself."""
    head.register_forward_hook(
        lambda _, __, logits: logits + by * torch.isin(torch.arange(logits.shape[-1]), ids)
    )


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """A bundle, its stock model and tokenizer, and dialogues that are too many for one group of trees."""
    base = save_family(tmp_path_factory.mktemp("mistral"), "mistral")
    bundle, model = chat_bundle(base), stock_model(base)
    marks, words = bundle.tokenizer.marks, bundle.tokenizer.encode([" red cat dog sun"])[0]
    assert marks.other_ends
    for head in (model.lm_head, bundle.network.generator.model.lm_head):
        favour(head, torch.tensor(words), 4)
        favour(head, torch.tensor([marks.end, *marks.other_ends]), 5)
    dialogues = [
        replace(d, turns=d.turns[: 1 + 2 * (n % 3)], asked=ASKED[n % 4])
        for n, d in enumerate(chats(0, 6, (5, 5)))
    ]
    return bundle, model, AutoTokenizer.from_pretrained(base), dialogues


def answering(bundle, dialogues, settings):
    trees = bundle.encoder.encode(dialogues, lambda dialogue: [len(dialogue.turns)])
    return Answering(bundle, collate(trees), settings)


def prompt_of(tokenizer, dialogue, controls):
    messages = [
        {"role": ("user", "assistant")[n % 2], "content": t.text} for n, t in enumerate(dialogue.turns)
    ]
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return tokenizer.encode(text + PHRASINGS["labels"].words(controls).rstrip(), add_special_tokens=False)


def generated(model, prompt, marks, settings):
    ends, names = [marks.end, *marks.other_ends], ["num_beams", "repetition_penalty", "no_repeat_ngram_size"]
    names += ["length_penalty"] * (settings.num_beams > 1)
    ids = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        do_sample=False,
        max_new_tokens=settings.max_steps,
        min_new_tokens=settings.min_steps,
        eos_token_id=ends,
        pad_token_id=marks.end,
        suppress_tokens=list(marks.banned) or None,
        use_cache=False,
        **{name: getattr(settings, name) for name in names},
    )
    return [token for token in ids[0, len(prompt) :].tolist() if token not in ends]


@pytest.mark.parametrize("rules", RULES, ids=str)
@torch.no_grad()
def test_decoding_equals_generate(chat, rules, monkeypatch):
    monkeypatch.setattr("pame.model.attention.GROUP_TOKENS_CPU_CACHED", 128)
    (bundle, model, tokenizer, dialogues), settings = chat, replace(GREEDY, **rules)
    answers = answering(bundle, dialogues, settings)
    prompts = [prompt_of(tokenizer, *pair) for pair in zip(dialogues, answers.controls(), strict=True)]
    replies = answers.token_ids(0)
    assert len(answers.context.attention.groups) > 1
    assert replies == [generated(model, prompt, bundle.tokenizer.marks, settings) for prompt in prompts]
    assert replies == answers.token_ids(0)  # on the cache that the first search left
    assert min(map(len, replies)) < settings.max_steps
    assert not rules or replies != answering(bundle, dialogues, GREEDY).token_ids(0)


class Uncached(PreTrainedModel, GenerationMixin):
    """The paper's network as `generate` takes it, which reads the whole path again for every word."""

    def __init__(self, network, batch):
        super().__init__(GPT2Config(vocab_size=network.generator.shape.vocab_size))
        self.network, self.batch, self.emotion = network, batch, network(batch).emotion_logits.argmax(1)
        self.prompt = batch.tokens[batch.tokens.role != Role.BRANCH_TEXT]

    def forward(self, input_ids, attention_mask=None, **_):
        logits = []
        for words in input_ids[:, len(self.prompt) :]:
            tips = self.prompt[torch.full_like(words, -1)]
            position, role = (
                tips.position + 1 + torch.arange(len(words)),
                torch.full_like(words, Role.BRANCH_TEXT),
            )
            tokens = Tokens.join([self.prompt, replace(tips, id=words, position=position, role=role)])
            context = self.network.context(self.batch, self.emotion, use_cache=False)
            logits.append(self.network.logits(*self.network.read(tokens, context))[-1:])
        return CausalLMOutput(logits=torch.stack(logits))


@pytest.mark.parametrize("rules", [RULES[1], RULES[2], RULES[4], RULES[7]], ids=str)
@torch.no_grad()
def test_the_papers_model_decodes_as_generate_does_without_a_cache(base, rules):
    """Several replies share each trunk here."""
    bundle, dialogues = lively_bundle(base), random_dialogues(1, 2, turns=(3, 4))
    network, settings = bundle.network, replace(GREEDY, max_steps=6, **rules)
    logits, is_end = network.logits, torch.arange(network.generator.shape.vocab_size) == bundle.tokenizer.end
    network.logits = lambda *states: logits(*states) + 4.5 * is_end
    models = [
        Uncached(network, batch_of(bundle, [d], lambda _, n=n: [n]))
        for d in dialogues
        for n in range(1, len(d.turns))
    ]
    expected = [
        generated(model, model.prompt.id.tolist(), bundle.tokenizer.marks, settings) for model in models
    ]
    assert cached(bundle, dialogues, settings) == expected


@pytest.mark.parametrize(("top_k", "top_p", "temperature"), [(1, 1.0, 1.0), (4, 1.0, 2.0), (6, 0.7, 1.5)])
def test_sampling_follows_hugging_faces_top_k(top_k, top_p, temperature):
    logits, draws = 1.5 * torch.randn(1, 30, generator=torch.Generator().manual_seed(0)), 20_000
    expected = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k)(None, logits / temperature)).softmax(1)[
        0
    ]
    settings = DecodeConfig(top_p, temperature, top_k=top_k)
    decoder = SimpleNamespace(settings=settings, step=0, ends=[], scores=lambda: logits.repeat(draws, 1))
    words = torch.tensor(next(sample(decoder, [random.Random(0)] * draws)))[:, 1]
    shares = words.bincount(minlength=30) / draws
    assert not shares[expected == 0].any()
    torch.testing.assert_close(shares, expected, atol=0.012, rtol=0)


@torch.no_grad()
def test_guidance_equals_its_formula_on_two_stock_passes(chat):
    (bundle, model, tokenizer, dialogues), settings = chat, replace(GREEDY, guidance=3.0)
    ends, answers = (
        [bundle.tokenizer.end, *bundle.tokenizer.marks.other_ends],
        answering(bundle, dialogues, settings),
    )

    def guided(dialogue, controls):
        bare = (
            Controls(None if "emotion" in dialogue.asked else controls.emotion)
            if dialogue.asked
            else controls
        )
        prompts, words = [prompt_of(tokenizer, dialogue, each) for each in (controls, bare)], []
        while len(words) < settings.max_steps:
            steered, plain = (
                model(torch.tensor([ids + words])).logits[0, -1].log_softmax(0) for ids in prompts
            )
            scores = plain + settings.guidance * (steered - plain)
            scores[steered.exp() < PLAUSIBLE * steered.exp().max()] = -torch.inf
            scores[ends * (not words)] = -torch.inf
            if (word := scores.argmax().item()) in ends:
                break
            words.append(word)
        return words

    replies = answers.token_ids(0)
    assert replies == [*map(guided, dialogues, answers.controls())]
    assert replies != answering(bundle, dialogues, GREEDY).token_ids(0)


@pytest.mark.parametrize(
    "rules",
    [
        {"guidance": 3.0, "top_p": 0.9},
        {"num_beams": 3},
        {"guidance": 2.0, "num_beams": 3, "repetition_penalty": 1.3},
    ],
    ids=str,
)
@torch.no_grad()
def test_a_reply_does_not_depend_on_its_batch(chat, rules):
    (bundle, *_, dialogues), settings = chat, replace(GREEDY, **rules)
    alone = [answering(bundle, [dialogue], settings).token_ids(0)[0] for dialogue in dialogues]
    assert answering(bundle, dialogues, settings).token_ids(0) == alone
    assert answering(bundle, dialogues[::-1], settings).token_ids(0) == alone[::-1]


@torch.no_grad()
def test_a_reply_that_hits_the_limit_says_so(chat):
    bundle, *_, dialogues = chat
    whole = [*map(len, answering(bundle, dialogues, replace(GREEDY, max_steps=20)).token_ids(0))]
    limit = min(whole) + 1
    replies = answering(bundle, dialogues, replace(GREEDY, max_steps=limit)).replies(0)
    assert [reply.cut_off for reply in replies] == [length >= limit for length in whole]
    assert {reply.cut_off for reply in replies} == {True, False}
    forced = replace(GREEDY, num_beams=2, min_steps=3, max_steps=3)
    assert all(reply.cut_off for reply in answering(bundle, dialogues, forced).replies(0))
    *growing, last = answering(bundle, dialogues[:1], replace(forced, num_beams=1)).growing_reply(0)
    assert last.cut_off
    assert not any(reply.cut_off for reply in growing)
