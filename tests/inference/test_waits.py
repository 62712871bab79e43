"""How often decoding would wait for a GPU, and that it never mixes one's tensors with the host's."""

from dataclasses import replace

import pytest
import torch

from pame.config import DecodeConfig
from pame.inference.answering import Answering
from support.families import chat_bundle, chats, save_family
from support.made_up import batch_of, lively_bundle, random_dialogues
from support.pretend_gpu import GPU, PretendGpu

STEPS = 6
# With the most waits a step. A draw outside the nucleus is repeated, which takes one more.
RULES = [
    ({"top_p": 0.0}, 1),
    ({"top_p": 1.0, "top_k": 5, "temperature": 0.5, "no_repeat_ngram_size": 2, "repetition_penalty": 1.2}, 1),
    ({"top_p": 0.8}, 3),
    ({"num_beams": 2, "no_repeat_ngram_size": 2}, 2),
]


@pytest.fixture(scope="module", params=["paper", "chat"])
def model(request, base, tmp_path_factory):
    if request.param == "paper":
        bundle = lively_bundle(base)
        return bundle, batch_of(bundle, random_dialogues(0, 3)), DecodeConfig()
    bundle = chat_bundle(save_family(tmp_path_factory.mktemp("mistral"), "mistral"))
    dialogues = [replace(d, turns=d.turns[:3], asked={"intent": "wishing"}) for d in chats(0, 4, (5, 5))]
    return bundle, batch_of(bundle, dialogues, lambda d: [len(d.turns)]), DecodeConfig(guidance=2.0)


@pytest.mark.parametrize(("rules", "most"), RULES, ids=str)
@torch.no_grad()
def test_a_step_waits_only_for_its_tokens(model, rules, most):
    bundle, batch, settings = model
    counts = []
    for steps in (1, 1 + STEPS):
        settings = replace(settings, min_steps=steps, max_steps=steps, **rules)
        with PretendGpu(bundle.network) as gpu:
            replies = Answering(bundle, batch.to(GPU), settings).token_ids(0)
        counts.append(len(gpu.waits))
    assert replies == Answering(bundle, batch, settings).token_ids(0)
    assert 1 <= (counts[1] - counts[0]) / STEPS <= most


def test_a_training_pass_mixes_no_devices_and_never_attends_through_cudnn(model):
    (bundle, batch, _), allowed = model, []

    class Watching(PretendGpu):
        def __torch_function__(self, function, *rest):
            if function is torch.nn.functional.scaled_dot_product_attention:
                allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
            return super().__torch_function__(function, *rest)

    with Watching(bundle.network):
        losses = bundle.network(batch.to(GPU)).token_losses
    torch.testing.assert_close(losses, bundle.network(batch).token_losses)
    assert set(allowed) == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


@torch.no_grad()
def test_the_fusion_encoder_reads_replies_only_for_the_residual(model):
    bundle, batch, settings = model
    answers, passes = Answering(bundle, batch, replace(settings, min_steps=2, max_steps=2)), []
    with bundle.network.fusion.register_forward_hook(lambda *_: passes.append(1)):
        answers.token_ids(0)
        answers.losses(["red cat"] * len(batch.branches))
    assert len(passes) == (0 if bundle.network.settings.chat_template else 3)
