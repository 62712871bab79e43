"""Our features against the states of Hugging Face's own classes."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers.models.blip.image_processing_pil_blip import BlipImageProcessorPil

from pame.config import VisionConfig
from pame.errors import UserError
from pame.features.store import PictureStore
from pame.features.transformers_encoder import TransformersEncoder
from support.made_up_media import SMALL_VIT, save_vit

IMAGES = [Image.fromarray(np.random.default_rng(n).integers(0, 255, (40, 60, 3), np.uint8)) for n in range(2)]
PROCESSOR = BlipImageProcessorPil(size={"height": 32, "width": 32})
TEXT = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 99}


def saved(folder, kind, **settings):
    torch.manual_seed(0)
    model = getattr(transformers, kind)
    model = model(model.config_class(**settings)).eval()
    model.save_pretrained(folder)
    PROCESSOR.save_pretrained(folder)
    return model


def encoded(folder, grid=2):
    encoder = TransformersEncoder(str(folder))
    return encoder.encode([encoder.prepare(image) for image in IMAGES], grid).float()


@pytest.mark.parametrize(
    ("kind", "settings", "leading"),
    [
        ("BlipForConditionalGeneration", {"vision_config": SMALL_VIT, "text_config": TEXT}, 1),
        ("BlipForImageTextRetrieval", {"vision_config": SMALL_VIT, "text_config": TEXT}, 1),
        ("BlipVisionModel", SMALL_VIT, 1),
        ("ViTForImageClassification", SMALL_VIT, 1),
        ("CLIPModel", {"vision_config": SMALL_VIT, "text_config": TEXT}, 1),
        ("Dinov2WithRegistersModel", SMALL_VIT, 5),
        ("SiglipVisionModel", SMALL_VIT, 0),
    ],
)
@torch.no_grad()
def test_features_are_the_summary_and_quarters_of_the_last_states(tmp_path, kind, settings, leading):
    model = saved(tmp_path, kind, **settings)
    tower = getattr(model, "vision_model", None) or getattr(model, "vit", model)
    states = tower(PROCESSOR(IMAGES, return_tensors="pt").pixel_values).last_hidden_state
    patches = states[:, leading:].reshape(2, 4, 4, -1)
    quarters = [
        patches[:, row : row + 2, column : column + 2].mean((1, 2)) for row in (0, 2) for column in (0, 2)
    ]
    expected = torch.stack([states[:, 0] if leading else states.mean(1), *quarters], dim=1)
    assert (expected[0] - expected[1]).abs().max() > 0.05  # the model is not blind
    torch.testing.assert_close(encoded(tmp_path), expected, atol=3e-3, rtol=3e-3)


def test_missing_weights_are_not_left_random(tmp_path):
    saved(tmp_path, "BlipForConditionalGeneration", vision_config=SMALL_VIT, text_config=TEXT)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["vision_model.post_layernorm.weight"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match=r"lacks 1 weights, such as vision_model\.post_layernorm"):
        encoded(tmp_path)


def test_other_kinds_of_model_are_refused(tmp_path, base):
    saved(tmp_path, "SwinModel", image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2)
    for folder in (base, tmp_path):
        with pytest.raises(UserError, match="no state for each patch"):
            encoded(folder)


def test_the_default_is_blip_and_nothing_stands_in_for_it(monkeypatch):
    def refuse(name, **_):
        raise OSError(f"no route to {name}")

    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", refuse)
    with pytest.raises(
        UserError, match=r"no route to Salesforce/blip-image-captioning-base\nSet vision\.encoder"
    ):
        PictureStore(VisionConfig()).encoder  # noqa: B018


def test_the_digest_follows_weights_and_preprocessing_but_not_the_folder(tmp_path, vit):
    copy, reprocessed = (shutil.copytree(vit, tmp_path / name) for name in ("copy", "reprocessed"))
    PROCESSOR.save_pretrained(reprocessed)
    folders = (vit, copy, reprocessed, save_vit(tmp_path / "other", seed=1))
    digests = [TransformersEncoder(str(folder)).digest for folder in folders]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3
