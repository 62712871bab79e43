"""The in-process backend, on a small random model."""

import random
import re
import shutil

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig, GPT2LMHeadModel

from pame.errors import UserError
from pame.llm import decoding, local
from pame.llm.chat import Answer, Request
from pame.llm.client import connect

END = "<|endoftext|>"


@pytest.fixture
def folder(base, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "has_fast_bf16", lambda: False)  # as the expected tokens are fp32's
    folder = shutil.copytree(base, tmp_path / "chat")
    tokenizer = AutoTokenizer.from_pretrained(base, eos_token=END)
    tokenizer.chat_template = (
        "{% for each in messages %}{{ 'Q ' if each.role == 'user' else ' A ' }}{{ each.content }}{% endfor %}"
        "{% if add_generation_prompt %} A{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    GenerationConfig(do_sample=True, repetition_penalty=50.0).save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def greedy(folder, text, steps):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), GPT2LMHeadModel.from_pretrained(folder)
    tokens = tokenizer(text).input_ids
    for _ in range(steps):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokenizer, tokens[-steps:]


def test_temperature_zero_is_greedy_whatever_the_publisher_set(folder):
    tokenizer, tokens = greedy(folder, "Q Hello {you} A", 20)
    assert len(set(tokens)) < len(tokens)  # or the penalty would change nothing
    expected = Answer("cut_off", tokenizer.decode(tokens).lstrip())
    assert connect(folder).ask([Request("Hello {you}", 20)]) == [expected]


def test_an_answer_that_ends_at_the_limit_is_complete_and_a_changed_folder_is_asked_again(folder):
    tokenizer, tokens = greedy(folder, "Q Hello A", 20)
    last = max(tokens.index(token) for token in tokens)
    request = Request("Hello", last + 1)
    assert connect(folder).ask([request])[0].status == "cut_off"
    GenerationConfig(eos_token_id=tokens[last]).save_pretrained(folder)
    assert connect(folder).ask([request]) == [Answer("complete", tokenizer.decode(tokens[:last]).strip())]


def test_samples_differ_by_seed_repeat_and_leave_the_random_state_alone(folder):
    backend = connect(folder).backend
    backend.answer(Request("Hello", 1))
    state = torch.get_rng_state()
    first, second, again = (backend.answer(Request("Hello", 8, 1.0, seed)) for seed in (0, 1, 0))
    assert first == again != second
    assert torch.equal(state, torch.get_rng_state())


def test_earlier_turns_are_read_and_a_control_token_in_any_text_stays_text(folder):
    backend, seen = connect(folder).backend, []
    backend.model.transformer.wte.register_forward_pre_hook(lambda _, ids: seen.extend(ids[0][0].tolist()))
    backend.answer(Request(f"Hello {END} there", 1, history=((f"one {END}", f"two {END}"),)))
    assert backend.tokenizer.eos_token_id not in seen
    read = backend.tokenizer.decode(seen)
    assert re.fullmatch("Q one .*endoftext.* A two .*endoftext.*Q Hello .*endoftext.* there A", read)


def test_a_reasoning_model_is_told_not_to_think_and_reads_the_same_on_any_day(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    thinks = "{{ strftime_now('%Y') }}{{ ' <think>' if enable_thinking is not false }}"
    tokenizer.chat_template += thinks
    tokenizer.save_pretrained(folder)
    backend, seen = connect(folder).backend, []
    backend.model.transformer.wte.register_forward_pre_hook(lambda _, ids: seen.extend(ids[0][0].tolist()))
    backend.answer(Request("Hello", 1))
    assert backend.tokenizer.decode(seen) == "Q Hello A2026"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_is_held_in_bf16_where_that_is_fast(folder, monkeypatch, dtype):
    monkeypatch.setattr(local, "has_fast_bf16", lambda: dtype == torch.bfloat16)
    backend = connect(folder).backend
    assert backend.answer(Request("Hello", 2)).status == "cut_off"
    assert backend.model.dtype == dtype


def test_a_prompt_that_is_too_long_fails_alone(folder):
    long, short = connect(folder).ask([Request("x " * 600, 2), Request("Hello", 2)])
    assert (long.status, short.status) == ("failed", "cut_off")
    assert "exceed the 512" in long.problem


def test_a_cached_answer_loads_no_weights(folder, monkeypatch):
    answers = connect(folder).ask([Request("Hello", 2)])
    monkeypatch.setattr(GPT2LMHeadModel, "from_pretrained", None)
    assert connect(folder).ask([Request("Hello", 2)]) == answers


def test_what_is_no_chat_model_is_explained(base, tmp_path):
    with pytest.raises(UserError, match="no chat template"):
        connect(base)
    with pytest.raises(UserError, match=r"no chat model in .*absent.*--base-url"):
        connect(str(tmp_path / "absent"))


@pytest.mark.parametrize("kind", ["llama", "mistral", "falcon_mamba"])
def test_a_batch_with_shared_beginnings_is_answered_as_each_alone(kind, monkeypatch):
    monkeypatch.setattr(decoding, "MOST_ROWS", 5)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    sizes |= {"vocab_size": 20, "num_hidden_layers": 2, "initializer_range": 0.3, "eos_token_id": 2}
    config = AutoConfig.for_model(kind, **sizes, **{"mistral": {"sliding_window": 5}}.get(kind, {}))
    model, rng = AutoModelForCausalLM.from_config(config).eval(), random.Random(0)
    if kind == "llama":
        monkeypatch.setattr(decoding, "_continue_alone", None)
    prompts = [
        rng.choice([[], [3, 4, 5], [3, 4, 6, 7]]) + rng.choices(range(3, 20), k=rng.randint(1, 6))
        for _ in range(12)
    ]
    prompts += [prompts[0], prompts[1][:1]]

    def answered(asked):
        rows = [
            decoding.Continuation(Request("", 9, temperature, 1), prompt) for prompt, temperature in asked
        ]
        assert len(list(decoding.continue_all(decoding.PromptReader(model), rows, {2}))) == len(rows)
        return [row.tokens + [2] * row.ended for row in rows]

    theirs = [
        model.generate(torch.tensor([p]), max_new_tokens=9, do_sample=False)[0, len(p) :].tolist()
        for p in prompts
    ]
    assert len({*map(len, theirs)}) > 1 or kind != "llama"
    assert answered([(prompt, 0.0) for prompt in prompts]) == theirs
    assert answered([(prompt, 1.0) for prompt in prompts]) == [answered([(p, 1.0)])[0] for p in prompts]


def test_a_wide_cache_makes_batches_smaller(folder, monkeypatch):
    monkeypatch.setattr(decoding, "MOST_CACHED", 6000)
    backend, held = connect(folder).backend, []

    def count(_, __, output):
        held.append(sum(layer.keys.numel() + layer.values.numel() for layer in output.cache.layers))

    backend.model.register_forward_hook(count)
    assert len(dict(backend.answers([Request(f"Hello {number}", 4) for number in range(20)]))) == 20
    assert 3000 < max(held) <= 6000
