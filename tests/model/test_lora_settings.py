"""`model.lora_*`, against peft's own model."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import cross_entropy

from pame.encoding.tokens import NONE
from pame.runs.saved_model import load_bundle, save_bundle
from support.families import chat_bundle, path_of, save_family, shake, stock_model
from support.made_up import batch_of, random_dialogues


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"lora_alpha": 7}, {"lora_alpha": 7, "target_modules": "all-linear"}),
        ({"lora_targets": ["q_proj", "down_proj"]}, {"target_modules": ["q_proj", "down_proj"]}),
        (
            {"lora_targets": ["v_proj"], "lora_depth": 0.25},
            {"target_modules": ["v_proj"], "layers_to_transform": [9, 10, 11]},
        ),
    ],
)
def test_a_stored_model_has_pefts_adapters_loss_and_gradients(tmp_path, ours, theirs):
    base = save_family(tmp_path / "base", num_hidden_layers=12)
    save_bundle(shake(chat_bundle(base, True, lora_rank=2, **ours)), tmp_path / "model")
    bundle = load_bundle(tmp_path / "model")
    model = get_peft_model(stock_model(base), LoraConfig(r=2, **{"lora_alpha": 4} | theirs)).base_model.model
    adapters, expected = (
        {name: weight for name, weight in each.named_parameters() if weight.requires_grad}
        for each in (bundle.network.generator.model, model)
    )
    assert adapters.keys() == expected.keys()
    model.load_state_dict(adapters, strict=False)
    batch = batch_of(bundle, random_dialogues(0, 1, turns=(2, 2)))
    path = batch.tokens[path_of(batch.tokens, batch.branches[0])]
    loss = bundle.network(batch).token_losses.mean()
    their_loss = cross_entropy(model(path.id[None]).logits[0], path.target, ignore_index=NONE)
    torch.testing.assert_close(loss, their_loss)
    (loss + their_loss).backward()
    for name, weight in adapters.items():
        torch.testing.assert_close(weight.grad, expected[name].grad, atol=1e-4, rtol=1e-3)
