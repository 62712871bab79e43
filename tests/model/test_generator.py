from dataclasses import replace

import pytest
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel, GPT2Model

from pame.config import ModelConfig
from pame.cpu import attend
from pame.model import build
from pame.model.backbones.gpt2_weights import grow
from pame.model.backbones.loading import load_base
from support.made_up import LABELS, batch_of, random_dialogues

TEXTS = ["I got the job!\nThat is wonderful news, when do you start?", "Oh."]


@pytest.fixture(scope="module")
def reference():
    tokenizer = AutoTokenizer.from_pretrained(ModelConfig.base)
    model = GPT2LMHeadModel.from_pretrained(ModelConfig.base).eval()
    texts = [tokenizer.encode(text) for text in TEXTS]
    with torch.no_grad():
        return texts, torch.cat([model(torch.tensor([ids])).logits[0] for ids in texts])


def plain_logits(generator, texts):
    with torch.no_grad():
        return generator.logits(torch.cat(build.read_plain(generator.eval(), texts)))


@pytest.mark.parametrize("blocks", [12, 24])
def test_logits_equal_hugging_face(reference, blocks):
    generator, tokenizer = load_base(ModelConfig(), as_released=True)
    generator = grow(GPT2Model.from_pretrained(ModelConfig.base), replace(generator.shape, num_layers=blocks))
    assert (len(generator.blocks), generator.shape.num_heads, generator.shape.hidden_size) == (
        blocks,
        12,
        768,
    )
    assert tokenizer.encode(TEXTS) == reference[0]
    torch.testing.assert_close(plain_logits(generator, reference[0]), reference[1], atol=5e-4, rtol=0)


def test_centring_keeps_probabilities_and_makes_bf16_accurate(reference):
    texts, expected = reference[0], reference[1].log_softmax(1)
    generator, tokenizer = load_base(ModelConfig(), as_released=True)

    def bf16_error():
        return (plain_logits(generator, texts).bfloat16().float().log_softmax(1) - expected).abs().mean()

    before = bf16_error()
    generator.centre_vocabulary()
    torch.testing.assert_close(plain_logits(generator, texts).log_softmax(1), expected, atol=1e-3, rtol=0)
    assert bf16_error() < before / 5

    vectors = build.type_vectors(generator, tokenizer).detach()
    assert vectors.shape == (16, 768)
    assert torch.pdist(vectors).min() > 0.5  # of unit vectors


@pytest.mark.parametrize("settings", [{}, {"residual": False, "text_depth": 1.0}])
def test_new_parts_start_by_leaving_gpt2_alone(base, settings):
    """Without the mask, a fresh model is GPT-2 reading its mean word where the controls stand."""
    bundle = build.from_base(
        ModelConfig(base, blocks=4, visual_width=6, control_mask=False, **settings), LABELS
    )
    batch = batch_of(bundle, random_dialogues(0, 1, turns=(2, 2)))
    batch.label[:] = -1
    path = batch.tokens[batch.tokens.turn == 0]
    with torch.no_grad():
        model = GPT2LMHeadModel.from_pretrained(base).eval()
        words, is_text = model.transformer.wte.weight, path.is_text | (path.position == 0)
        logits = model(inputs_embeds=words[path.id].where(is_text[:, None], words.mean(0))[None]).logits[0]
        expected = torch.nn.functional.cross_entropy(logits, path.target, ignore_index=-1, reduction="none")
        losses = bundle.network(batch).token_losses
    torch.testing.assert_close(losses, expected[path.target != -1], atol=1e-4, rtol=0)


def test_a_grown_block_learns(base):
    bundle = build.from_base(ModelConfig(base, blocks=4, visual_width=6), LABELS)
    bundle.network(batch_of(bundle, random_dialogues(0, 2))).token_losses.sum().backward()
    copy = bundle.network.generator.blocks[1].attention.output.weight
    assert not copy.any()
    assert copy.grad.any()


def test_new_labels_start_from_their_word_and_shared_ones_keep_their_weights(base):
    settings = ModelConfig(base, blocks=2)
    parent = build.from_base(settings, ("cat", "joy"))
    with torch.no_grad():
        parent.network.controls.emotions += 1
        parent.network.emotion_head.weight[1] = 2
    child = build.from_parent(parent, settings, ("joy", "rain", "sun")).network
    (word,) = parent.tokenizer.encode([" rain"])[0]
    assert torch.equal(child.controls.emotions[0], parent.network.controls.emotions[1])
    assert torch.equal(child.controls.emotions[1], 0.25 * child.generator.words.weight[word])
    assert child.emotion_head.weight[:, 0].tolist() == [2, 0, 0]
    assert all(parameter.requires_grad for parameter in child.parameters())


def test_attention_in_bf16_agrees_with_torchs_in_fp32():
    torch.manual_seed(0)
    inputs, mask = torch.randn(3, 2, 40, 16), (torch.rand(40, 40) < 0.3) | torch.eye(40, dtype=torch.bool)
    inputs[1] += 6  # GPT-2's keys share a large offset
    rough = inputs.bfloat16().requires_grad_()
    exact = rough.detach().float().requires_grad_()
    ours, theirs = attend(*rough, mask), torch.nn.functional.scaled_dot_product_attention(*exact, mask)
    for output in (ours, theirs):
        output.sum().backward()
    torch.testing.assert_close(ours.float(), theirs, atol=0.04, rtol=0.02)
    torch.testing.assert_close(rough.grad.float(), exact.grad, atol=0.08, rtol=0.04)


def test_dropping_blocks_is_announced(base, caplog):
    load_base(ModelConfig(base, blocks=1))
    assert "keeps 1 of the 2 blocks" in caplog.text
