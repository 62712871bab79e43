"""Stock models under the tree's attention, against the same models reading one reply at a time."""

import json
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from pame.config import DecodeConfig, ModelConfig
from pame.encoding.tokens import NONE, Role
from pame.errors import UserError
from pame.inference.answering import Answering
from pame.model import build
from pame.model.backbones.loading import load_base
from pame.model.network import emotion_losses
from pame.runs.saved_model import load_bundle, save_bundle
from support.families import FAMILIES, MIXED, WINDOW, chat_bundle, path_of, save_family, shake, stock_model
from support.files import parse_lines
from support.made_up import ABLATIONS, LABELS, VISUAL_WIDTH, batch_of, random_dialogues

DIALOGUES = random_dialogues(0, 3, turns=(3, 4))
EXPERTS = {"num_local_experts": 2, "num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
RARER = {
    "mixtral": EXPERTS | {"sliding_window": WINDOW},
    "phimoe": EXPERTS | {"sliding_window": WINDOW},  # only its mask knows the window
    "llama": {"sliding_window": WINDOW},  # a key that it ignores
    "cohere2": MIXED,
    "phi": {},
    "gpt_neox": {},
    "gptj": {"rotary_dim": 4},
    "deepseek_v3": {"num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "v_head_dim": 8}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8},
}
REFUSED = {
    "mamba": {"num_attention_heads": ...},
    "rwkv": {"num_attention_heads": ...},
    "jamba": EXPERTS | {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_next": EXPERTS | {"layer_types": ["linear_attention", "full_attention"]},
    "recurrent_gemma": {"lru_width": 32, "block_types": ["recurrent", "attention"]},
    "bloom": {},
    "mpt": {},
    "falcon": {"head_dim": ..., "alibi": True},
    # Its own attention keeps apart texts that lie end to end, but would not let a branch see its trunk.
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "gpt_oss": MIXED | EXPERTS,
    "gemma4_text": MIXED | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 600},
    "bert": {},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return cache(lambda family: save_family(tmp_path_factory.mktemp(family), family))


@pytest.fixture(params=FAMILIES)
def family(request, saved):
    return saved(request.param)


@torch.no_grad()
def tree_logits(bundle, batch):
    network = bundle.network
    return network.logits(*network.read(batch.tokens, network.context(batch, batch.label, use_cache=False)))


def gradients(bundle, autocast=False):
    batch, network = batch_of(bundle, DIALOGUES), bundle.network.train()
    network.zero_grad()
    torch.manual_seed(0)
    with torch.autocast("cpu", enabled=autocast):
        output = network(batch)
        loss = output.token_losses.mean() + emotion_losses(output.emotion_logits, batch.label).mean()
    loss.backward()
    return {name: weight.grad for name, weight in network.named_parameters() if weight.requires_grad}


@torch.no_grad()
def assert_reads_as(model, bundle):
    batch = batch_of(bundle, DIALOGUES)
    tokens, logits, losses, errors = batch.tokens, tree_logits(bundle, batch), [], []
    for branch in batch.branches:
        path = path_of(tokens, branch)
        expected, target = model(tokens.id[path][None]).logits[0], tokens.target[path]
        assert len(expected) > 2 * WINDOW
        errors.append((logits[path] - expected).abs().max().item())
        losses.append(cross_entropy(expected[target != NONE], target[target != NONE], reduction="none"))
    assert max(errors) < 3e-5
    torch.testing.assert_close(bundle.network(batch).token_losses, torch.cat(losses), atol=3e-5, rtol=0)


@torch.no_grad()
def assert_decodes_as(model, bundle):
    batch = batch_of(bundle, DIALOGUES[:2])
    answers, trunks = Answering(bundle, batch, DecodeConfig(top_p=0, min_steps=5, max_steps=5)), batch.tokens
    trunks, ends = trunks[~trunks.in_branch], [bundle.tokenizer.end, *bundle.tokenizer.marks.other_ends]
    for branch, controls, reply in zip(batch.branches, answers.controls(), answers.token_ids(0), strict=True):
        prompt = [row[0] for row in bundle.encoder.branch_rows(branch, controls, None)]
        logits = model(torch.tensor([trunks.id[path_of(trunks, branch)].tolist() + prompt + reply])).logits[0]
        logits[:, ends] = -torch.inf
        assert reply == logits[-6:-1].argmax(1).tolist()


def test_the_tree_reads_and_decodes_as_the_stock_model(family):
    model, bundle = stock_model(family), chat_bundle(family, named=True, lora_rank=2)
    assert_reads_as(model, bundle)
    assert_decodes_as(model, bundle)


@pytest.mark.parametrize("name", RARER)
def test_rarer_families_are_exact_too(tmp_path, name):
    base = save_family(tmp_path, name, **RARER[name])
    model, bundle = stock_model(base), chat_bundle(base, named=True)
    assert_reads_as(model, bundle)
    assert_decodes_as(model, bundle)


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_tree_cannot_hold_is_refused_by_name(tmp_path, name):
    settings = ModelConfig(save_family(tmp_path, name, **REFUSED[name]), lora_rank=2)
    for dtype in (torch.float32, torch.bfloat16):
        with pytest.raises(UserError, match=rf"model.base: .*\({name}\).*Choose"):
            load_base(settings, frozen_dtype=dtype)


def test_rounding_does_not_count_against_a_base():
    """In bf16 this model's logits move by a tenth, which those of no tiny random one do."""
    settings = ModelConfig("HuggingFaceTB/SmolLM2-135M-Instruct", lora_rank=2)
    generator = load_base(settings, frozen_dtype=torch.bfloat16)[0]
    assert generator.input_embeddings.weight.dtype == torch.bfloat16


def test_a_whole_model_has_the_stock_models_gradients(family):
    model, bundle = stock_model(family), chat_bundle(family, named=True)
    batch = batch_of(bundle, DIALOGUES[:1])
    bundle.network(batch).token_losses.sum().backward()
    for path in (batch.tokens[path_of(batch.tokens, branch)] for branch in batch.branches):
        cross_entropy(
            model(path.id[None]).logits[0], path.target, ignore_index=NONE, reduction="sum"
        ).backward()
    ours, theirs = ([p.grad for p in each.parameters()] for each in (bundle.network.generator.model, model))
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=1e-3)


def test_adapters_train_alike_with_activation_checkpoints_and_answer_alike_merged(family):
    bundle = shake(chat_bundle(family, named=True, lora_rank=2))
    generator, batch, calls = bundle.network.generator, batch_of(bundle, DIALOGUES), []
    adapted = next(module for module in generator.modules() if hasattr(module, "lora_A"))
    adapted.register_forward_pre_hook(lambda *_: calls.append(1))
    expected = gradients(bundle)
    assert all(gradient.any() for name, gradient in expected.items() if name.startswith("generator."))
    generator.checkpoint_activations()
    torch.testing.assert_close(gradients(bundle), expected)
    assert len(calls) == 3

    bundle.network.eval()
    unmerged = tree_logits(bundle, batch)
    generator.merge_adapters()
    assert not any("lora" in name for name, _ in generator.named_parameters())
    torch.testing.assert_close(tree_logits(bundle, batch), unmerged, atol=5e-5, rtol=0)


def test_a_base_frozen_in_bf16_trains_as_in_fp32(family):
    exact, rough = (
        shake(chat_bundle(family, True, dtype, lora_rank=2, dropout=0.0))
        for dtype in (torch.float32, torch.bfloat16)
    )
    dtypes = {(weight.requires_grad, weight.dtype) for weight in rough.network.parameters()}
    assert dtypes == {(True, torch.float32), (False, torch.bfloat16)}
    ours, theirs = (
        torch.cat([gradient.flatten() for name, gradient in each.items() if "lora" in name])
        for each in (gradients(rough, autocast=True), gradients(exact))
    )
    assert torch.cosine_similarity(ours, theirs, 0) > 0.98
    with torch.no_grad():  # as the Python API answers, with no autocast
        rough.network.eval()
        assert Answering(rough, batch_of(rough, DIALOGUES[:1]), DecodeConfig(max_steps=2)).replies(0)


@pytest.mark.parametrize(("name", "expected"), [("gpt2", {0.3}), ("phi3", {0})])
def test_both_stages_set_dropout_where_the_base_had_some(saved, name, expected):
    def shares(bundle):
        return {
            layer.p for layer in bundle.network.generator.modules() if isinstance(layer, torch.nn.Dropout)
        }

    assert shares(chat_bundle(saved(name), lora_rank=2, dropout=0.3)) == expected
    parent = chat_bundle(saved(name), lora_rank=2, dropout=0.0)
    assert (
        shares(build.from_parent(parent, replace(parent.network.settings, dropout=0.3), LABELS)) == expected
    )


def assert_loads_as(bundle, folder, **options):
    loaded = load_bundle(folder, **options)
    assert tree_logits(loaded, batch_of(loaded, DIALOGUES)).equal(
        tree_logits(bundle, batch_of(bundle, DIALOGUES))
    )
    return loaded


@pytest.mark.parametrize(
    ("name", "tied"), [*((name, True) for name in FAMILIES), ("llama", False), ("gpt2", False)]
)
def test_a_whole_model_loads_without_its_base(tmp_path, name, tied):
    bundle = shake(chat_bundle(save_family(tmp_path / "base", name, tie_word_embeddings=tied), named=True))
    save_bundle(bundle, tmp_path / "model")
    shutil.rmtree(tmp_path / "base")
    model = assert_loads_as(bundle, tmp_path / "model").network.generator.model
    assert (model.get_input_embeddings().weight is model.get_output_embeddings().weight) == tied
    assert json.loads((tmp_path / "model/model.json").read_text())["format"] == 4


@pytest.mark.parametrize("name", ["qwen2", "gpt2"])
def test_adapters_are_stored_alone_and_need_their_own_base(tmp_path, name):
    bundle = shake(chat_bundle(save_family(tmp_path / "base", name), named=True, lora_rank=2))
    save_bundle(bundle, tmp_path / "first")
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    stored = {key for key in load_file(folder / "model.safetensors") if key.startswith("generator.")}
    trained = {key for key, _ in bundle.network.named_parameters() if ".lora_" in key}
    assert stored == trained | {"generator.digest"}
    assert_loads_as(bundle, folder)

    copy = (tmp_path / "base").rename(tmp_path / "copy")
    with pytest.raises(UserError, match=r"There is no base model in .*model\.base"):
        load_bundle(folder)
    save_family(tmp_path / "base", name, seed=1)
    with pytest.raises(UserError, match="has other weights"):
        load_bundle(folder)
    assert_loads_as(bundle, folder, base=str(copy))


@pytest.mark.parametrize("configs", [[], ["-c", "chat"]], ids=["paper", "chat"])
def test_the_commands_train_adapters_and_take_a_copy_of_the_base(pame, corpus, configs):
    base, settings = (
        save_family("base", "qwen3"),
        ["model.lora_rank=2", "init_from=null", "trainer.max_steps=2"],
    )
    pame("finetune", corpus, *configs, f"model.base={base}", *settings, "decode.max_steps=4", "run.dir=run")
    Path("run").rename("moved")
    asking = ["generate", "moved", corpus / "test.jsonl"]
    printed = pame(*asking)
    assert all({"cut_off", "controls"} <= row.keys() for row in parse_lines(printed))
    Path("base").rename("copy")
    assert "model.base" in pame(*asking, fails=True)
    assert pame(*asking, "model.base=copy") == printed


@pytest.mark.parametrize("ablation", ABLATIONS, ids=str)
@pytest.mark.parametrize(("name", "lora_rank"), [("mistral", None), ("gpt2", 2)])
def test_a_stock_base_takes_the_papers_layout(saved, tmp_path, name, lora_rank, ablation):
    settings = ModelConfig(saved(name), lora_rank, visual_width=VISUAL_WIDTH, **ablation)
    torch.manual_seed(0)
    bundle = shake(build.from_base(settings, LABELS))
    network, batch = bundle.network, batch_of(bundle, DIALOGUES)
    with torch.no_grad():
        answers = Answering(bundle, batch, DecodeConfig(top_p=0, min_steps=3, max_steps=3))
        cached, replies = (
            answers.losses([branch.reference for branch in batch.branches]),
            answers.token_ids(0),
        )
        for branch, losses, reply in zip(batch.branches, cached, replies, strict=True):
            alone = batch_of(bundle, [branch.dialogue], lambda _, branch=branch: [branch.answers + 1])
            alone.label = network(alone).emotion_logits.argmax(1)
            torch.testing.assert_close(losses, network(alone).token_losses, atol=1e-4, rtol=1e-4)
            assert reply[0] == tree_logits(bundle, alone)[alone.tokens.role == Role.BRANCH_START].argmax()
    save_bundle(bundle, tmp_path)
    assert_loads_as(bundle, tmp_path)
    assert all(value.any() for key, value in gradients(bundle).items() if key.startswith("generator."))
