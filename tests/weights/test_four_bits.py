"""A base in four bits, against transformers' own loading of it, and through the commands."""

import builtins
import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from pame import Responder, export
from pame.errors import UserError
from pame.llm import local
from pame.llm.chat import Request
from pame.llm.client import connect
from pame.runs.saved_model import load_bundle, save_bundle
from pame.weights import four_bits
from pame.weights.four_bits import FourBitLinear, bitsandbytes, quantisable, quantise
from support.families import WIDE, chat_bundle, path_of, save_family, shake, stock_model
from support.made_up import batch_of, random_dialogues
from support.runs import WITHOUT_DROPOUT, assert_identical, before_step, crash, distance, weights

DIALOGUES = random_dialogues(0, 2, turns=(3, 4))
TURNS = [{"speaker": "Ana", "text": "red cat"}]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("llama"), head_dim=16, **WIDE)


@pytest.fixture
def chat(pame, corpus, llama):
    def run(*arguments, **options):
        settings = [
            f"model.base={llama}",
            "init_from=null",
            "run.dir=run",
            "model.bits=4",
            "decode.max_steps=2",
        ]
        return pame("finetune", corpus, "-c", "chat", "-c", "cpu", *settings, *arguments, **options)

    return run


def rounded_model(base):
    """The stock model, with each matrix rounded to what four bits can hold."""
    model, functional = stock_model(base), bitsandbytes().functional
    for matrix in quantisable(model).values():
        matrix.copy_(
            functional.dequantize_4bit(*functional.quantize_4bit(matrix.contiguous(), quant_type="nf4"))
        )
    return model


def layers_in_four_bits(model):
    return sum(isinstance(layer, FourBitLinear) for layer in model.modules())


@pytest.mark.parametrize("part", [2**20, 64 * 24])
def test_it_has_the_weights_that_transformers_gives(llama, monkeypatch, part):
    monkeypatch.setattr(four_bits, "PART_WEIGHTS_CPU", part)
    bitsandbytes()  # before transformers imports it
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    theirs = AutoModelForCausalLM.from_pretrained(llama, quantization_config=config, device_map="cpu")
    quantise(ours := stock_model(llama))
    assert layers_in_four_bits(ours) == 14
    ids = torch.arange(5, 25)[None]
    with torch.no_grad():
        # In training mode, theirs does not round to bf16 on processors that have it.
        torch.testing.assert_close(ours(ids).logits, theirs.train()(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen2"])
def test_the_tree_has_the_logits_of_the_rounded_model(tmp_path, family):
    base = save_family(tmp_path, family, **WIDE)
    bundle, model = chat_bundle(base, True, lora_rank=2, bits=4), rounded_model(base)
    network, batch = bundle.network, batch_of(bundle, DIALOGUES)
    assert layers_in_four_bits(network.generator) >= 8
    with torch.no_grad():
        logits = network.logits(*network.read(batch.tokens, network.context(batch, batch.label, False)))
        for path in (path_of(batch.tokens, branch) for branch in batch.branches):
            expected = model(batch.tokens.id[path][None]).logits[0]
            torch.testing.assert_close(logits[path], expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("dtype", "least"), [(torch.float32, 0.9999), (torch.bfloat16, 0.95)])
def test_adapters_get_the_gradients_that_the_rounded_base_gives(llama, tmp_path, dtype, least):
    rounded_model(llama).save_pretrained(rounded := save_family(tmp_path, head_dim=16, **WIDE))
    ours = chat_bundle(llama, True, dtype, lora_rank=2, bits=4, dropout=0.0)
    theirs = shake(chat_bundle(rounded, True, lora_rank=2, dropout=0.0))
    adapters = {key: value for key, value in theirs.network.state_dict().items() if "lora_" in key}
    ours.network.load_state_dict(adapters, strict=False)
    gradients = []
    for bundle in (ours, theirs):
        batch = batch_of(bundle, DIALOGUES)
        with torch.autocast("cpu", enabled=bundle is ours and dtype == torch.bfloat16):
            with torch.no_grad():
                bundle.network.eval()(batch)  # as a validation would
            loss = bundle.network.train()(batch).token_losses.mean()
        loss.backward()
        gradients.append(torch.cat([bundle.network.get_parameter(key).grad.flatten() for key in adapters]))
    assert torch.cosine_similarity(*gradients, 0) > least


def test_a_killed_run_ends_identical_and_stores_no_base(chat, monkeypatch):
    settings = ["checkpoint.every_steps=1", "trainer.max_steps=4"]
    chat(*settings, "run.dir=unbroken")
    with monkeypatch.context() as patch:
        before_step(patch, 2, crash)
        chat(*settings, fails=True)
    chat(*settings, "hardware.checkpoint_activations=true")
    assert_identical("run", "unbroken")
    stored = load_file("run/model/model.safetensors")
    assert all("lora_" in key or key.endswith("digest") for key in stored if key.startswith("generator."))


def test_two_ranks_train_what_one_does(chat):
    for devices in (2, 1):
        chat(*WITHOUT_DROPOUT, "trainer.max_steps=3", f"trainer.devices={devices}", f"run.dir=run{devices}")
    adapters = [{k: v for k, v in weights(run).items() if "lora_" in k} for run in ("run1", "run2")]
    assert distance(*adapters) < 1e-4


def test_a_model_answers_in_its_own_bits_or_in_those_given(chat, pame):
    chat("trainer.max_steps=1")
    for settings, bits in (([], 4), (["model.bits=null"], None)):
        generator = Responder.load("run", *settings)._engine.network.generator
        assert layers_in_four_bits(generator) == (14 if bits else 0)
        pame("evaluate", "run", *settings)
        assert json.loads(Path("run/test/origin.json").read_text())["settings"]["model.bits"] == bits


def test_adapters_of_a_full_base_answer_on_four_bits(llama, tmp_path):
    save_bundle(shake(chat_bundle(llama, lora_rank=2)), tmp_path)
    responder = Responder.load(tmp_path, "model.bits=4", "decode.max_steps=2")
    assert layers_in_four_bits(responder._engine.network.generator) == 14
    assert responder.reply(TURNS).completion_tokens


def test_a_second_stage_may_take_four_bits_by_that_key_alone(chat, pame, corpus):
    chat("trainer.max_steps=1", "model.bits=null")
    pame("finetune", corpus, "init_from=run", "run.dir=child", "model.bits=4", "trainer.max_steps=1")
    assert layers_in_four_bits(load_bundle(Path("child")).network) == 14


def test_importing_the_library_cannot_fetch_a_kernel(monkeypatch):
    seen, usual = [], builtins.__import__

    def watching(name, *arguments):
        if name == "bitsandbytes":
            seen.append(sys.modules["kernels"])
        return usual(name, *arguments)

    bitsandbytes()
    monkeypatch.setitem(sys.modules, "kernels", json)
    monkeypatch.setattr(builtins, "__import__", watching)
    bitsandbytes.__wrapped__()
    assert (seen, sys.modules["kernels"]) == ([None], json)


def test_an_export_merges_into_the_full_weights(llama, tmp_path):
    save_bundle(shake(chat_bundle(llama, lora_rank=2, lora_alpha=3, bits=4)), tmp_path / "model")
    merged = stock_model(export(tmp_path / "model", tmp_path / "out")).state_dict()
    stored, name = load_file(tmp_path / "model/model.safetensors"), "model.layers.1.mlp.up_proj"
    up, down = (stored[f"generator.model.{name}.lora_{part}.default.weight"] for part in "BA")
    expected = stock_model(llama).state_dict()[f"{name}.weight"] + 3 / 2 * up @ down
    torch.testing.assert_close(merged[f"{name}.weight"], expected)


def test_a_base_is_quantised_once_and_again_when_it_changes(tmp_path, monkeypatch, cache):
    base = save_family(tmp_path / "base", **WIDE)
    save_bundle(chat_bundle(base, lora_rank=2, bits=4), tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setattr(four_bits, "_write_quantised", None)
        load_bundle(tmp_path / "model")
    [file] = cache.glob("four-bits/*.safetensors")
    file.write_bytes(b"cut")
    with pytest.raises(UserError, match="Delete it"):
        load_bundle(tmp_path / "model")
    save_family(base, seed=1, **WIDE)
    with pytest.raises(UserError, match="other weights"):
        load_bundle(tmp_path / "model")


def test_a_local_chat_model_answers_as_the_rounded_one_and_has_its_own_cache(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "has_fast_bf16", lambda: False)
    rounded_model(llama).save_pretrained(rounded := save_family(tmp_path, head_dim=16, **WIDE))
    requests = [Request("red cat", 12), Request("we run far", 12)]
    full, small = connect(llama).ask(requests), connect(llama, bits=4).ask(requests)
    assert small == connect(rounded).ask(requests)
    assert small != full


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.bits=8"], "must be 4 or null"),
        (["model.lora_rank=null"], "model.bits is for a frozen base"),
        (["model.lora_targets=[q_proj,vproj]"], "Did you mean 'v_proj'"),
    ],
)
def test_mistakes_in_training_are_named(chat, settings, message):
    assert message in chat(*settings, fails=True)


def test_other_mistakes_are_named(pame, tmp_path, llama):
    with pytest.raises(UserError, match="multiple of 64"):
        chat_bundle(save_family(tmp_path / "narrow"), lora_rank=2, bits=4)
    rewrite = ["rewrite", "It is late.", "--method", "zero-shot", "--model", llama]
    assert "can only be 4" in pame(*rewrite, "--bits", "8", fails=True)
    assert "for a local model" in pame(
        *rewrite, "--bits", "4", "--base-url", "http://127.0.0.1:9", fails=True
    )
