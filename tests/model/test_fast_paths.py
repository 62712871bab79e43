"""Each operation that was rewritten for speed, against torch's own."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy, linear
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from pame import cpu
from pame.cpu import Dropout, project
from pame.encoding.repeats import Repeats, find_repeats
from pame.model.backbones.norms import FrozenRmsNorm, fuse_norms
from pame.model.backbones.vocabulary import vocabulary_losses
from support.families import chat_bundle, chats, save_family, shake
from support.made_up import batch_of


@pytest.mark.parametrize("rows", [0, 1, 37])
@pytest.mark.parametrize(("autocast", "tolerance"), [(False, 1e-5), (True, 0.03)])
def test_the_fused_loss_and_its_gradients_are_those_of_cross_entropy(rows, autocast, tolerance):
    torch.manual_seed(rows)
    states, words = torch.randn(rows, 24, requires_grad=True), (torch.randn(300, 24) / 4).requires_grad_()
    targets, weights = torch.randint(300, (rows,)), torch.rand(rows)
    expected = cross_entropy(states @ words.T, targets, reduction="none")
    with torch.autocast("cpu", enabled=autocast):
        losses = vocabulary_losses(states, words, targets)
    ours, theirs = (torch.autograd.grad(each @ weights, (states, words)) for each in (losses, expected))
    torch.testing.assert_close((losses, *ours), (expected, *theirs), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("rows", [0, 1, 50])
def test_the_inference_product_is_linear(rows):
    torch.manual_seed(rows)
    states, weight, bias = torch.randn(48, rows).T, torch.randn(70, 48), torch.randn(70)
    with torch.inference_mode():
        torch.testing.assert_close(project(states, weight, bias), linear(states, weight, bias))
        torch.testing.assert_close(project(states, weight), linear(states, weight))


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_in_every_column_and_keeps_the_mean(share):
    torch.manual_seed(0)
    output = Dropout(share)(torch.ones(40_001, 7))
    torch.testing.assert_close((output == 0).float().mean(0), torch.full((7,), share), atol=0.01, rtol=0)
    assert output.max().item() == pytest.approx(1 / (1 - share), rel=1e-3)
    assert Dropout(share).eval()(torch.ones(9)).equal(torch.ones(9))


def test_the_inference_product_does_without_the_private_operator(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(cpu, "_has_onednn", cpu._has_onednn.__wrapped__)
    states, weight = torch.randn(5, 8), torch.randn(3, 8)
    with torch.inference_mode():
        assert project(states, weight).equal(linear(states, weight))


@pytest.mark.parametrize("family", ["llama", "gpt2"])  # the second's layers are transposed
def test_the_adapters_and_their_gradients_are_pefts(tmp_path, family):
    bundle = shake(chat_bundle(save_family(tmp_path, family), lora_rank=2))
    batch, trained = batch_of(bundle, chats(0, 2)), bundle.network.generator.parameters()
    trained, results = [parameter for parameter in trained if parameter.requires_grad], []
    for _ in range(2):
        losses = bundle.network.eval()(batch).token_losses
        results.append((losses, torch.autograd.grad(losses.sum(), trained)))
        restored = [
            vars(layer).pop("forward") for layer in bundle.network.modules() if "forward" in vars(layer)
        ]
        assert bool(restored) == (len(results) == 1)
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_a_frozen_norm_and_its_gradient_are_those_of_transformers(dtype, tolerance):
    torch.manual_seed(0)
    stock = LlamaRMSNorm(24).requires_grad_(False)
    stock.weight.copy_(torch.randn(24) + 1)
    fuse_norms(fused := copy.deepcopy(stock.to(dtype)))
    assert isinstance(fused, FrozenRmsNorm)
    # Heads as a model passes them, and far from centred.
    states = (torch.randn(1, 7, 3, 24) + 2).to(dtype).transpose(1, 2).requires_grad_()
    slopes = (torch.randn(states.shape) + 1).to(dtype)
    results = [(out := norm(states), *torch.autograd.grad(out, states, slopes)) for norm in (fused, stock)]
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


def test_a_norm_with_another_formula_or_without_a_frozen_weight_is_left_alone():
    class ShiftedRMSNorm(LlamaRMSNorm):
        def forward(self, states):
            return super().forward(states) + 1

    bare = LlamaRMSNorm(8)
    del bare.weight
    fuse_norms(norms := torch.nn.Sequential(ShiftedRMSNorm(8).requires_grad_(False), LlamaRMSNorm(8), bare))
    assert not any(isinstance(norm, FrozenRmsNorm) for norm in norms)


@pytest.mark.parametrize("rows", [0, 1, 70])
def test_packed_weights_give_the_same_product(rows):
    layer, states = cpu.Linear(40, 24), torch.randn(1, rows, 40)
    cpu.pack_weights(layer, torch.float32)
    assert (layer.packed is not None) == cpu._has_onednn()
    with torch.inference_mode():
        for each in (layer, copy.deepcopy(layer)):
            torch.testing.assert_close(each(states), linear(states, layer.weight, layer.bias))


@pytest.mark.parametrize("seed", range(3))
def test_reading_each_path_once_changes_no_loss_or_gradient(tmp_path, monkeypatch, seed):
    bundle = shake(chat_bundle(save_family(tmp_path, "llama"), lora_rank=2))
    dialogues = chats(seed, 3)
    monkeypatch.setattr("pame.model.attention.GROUP_TOKENS_CPU", 1 + 100 * seed)
    batch = batch_of(bundle, [*dialogues, replace(dialogues[0], id="again")])
    assert len(find_repeats(batch.tokens).first) < 0.75 * len(batch.tokens)

    def results():
        output = bundle.network.eval()(batch)
        trained = [
            parameter for parameter in bundle.network.generator.parameters() if parameter.requires_grad
        ]
        loss = output.token_losses.sum() + output.emotion_logits.square().sum()
        return output.token_losses, output.emotion_logits, torch.autograd.grad(loss, trained)

    once = results()
    every = torch.arange(len(batch.tokens))
    monkeypatch.setattr("pame.model.network.find_repeats", lambda _: Repeats(every, every))
    torch.testing.assert_close(once, results(), atol=1e-3, rtol=1e-3)


@torch.inference_mode()
def test_a_prefill_in_several_passes_gives_what_one_does(tmp_path, monkeypatch):
    network = (bundle := shake(chat_bundle(save_family(tmp_path, "llama")))).network.eval()
    batch, results = batch_of(bundle, chats(0, 5)), []
    for span in (10**6, 1):
        monkeypatch.setattr("pame.model.network.PREFILL_TOKENS_CPU", span)
        context, logits = network.prefill(batch)
        results.append((logits, network.score(batch.tokens[batch.tokens.in_branch], context)))
    assert len(batch.tokens.split_trees(1)) == 5
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
