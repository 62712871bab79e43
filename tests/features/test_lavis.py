"""The LAVIS backend. `make test-lavis` runs the tests that need LAVIS itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pame.config import VisionConfig
from pame.dialogue import Dialogue, Media, Turn
from pame.features.store import PictureStore
from support.faces import write_with_faces
from support.made_up import random_dialogues, small

# Saves a random checkpoint, and its states for one image as LAVIS's own tutorial computes them.
REFERENCE = """
import sys, torch
from omegaconf import OmegaConf
from PIL import Image
from lavis.models import BlipFeatureExtractor, load_preprocess
config = OmegaConf.load(BlipFeatureExtractor.default_config_path("base"))
config.model.pretrained = None
model = BlipFeatureExtractor.from_config(config.model).eval()
torch.save({"model": model.state_dict()}, "random.pth")
pixels = load_preprocess(config.preprocess)[0]["eval"](Image.open(sys.argv[1]).convert("RGB"))
torch.save(model.extract_features({"image": pixels[None]}, mode="image").image_embeds[0], "states.pt")
"""


@pytest.fixture
def corpus(tmp_path):
    return write_with_faces(tmp_path / "chats.jsonl", random_dialogues(0, 4, turns=(2, 2)))


def test_without_its_environment_the_message_names_the_command(pame, corpus):
    assert "make features DATASET=... BACKEND=lavis" in pame(
        "features", corpus, "vision.backend=lavis", fails=True
    )


def test_a_python_that_lacks_lavis_is_reported(pame, corpus):
    message = pame(
        "features", corpus, "vision.backend=lavis", f"vision.lavis_python={sys.executable}", fails=True
    )
    assert f"LAVIS stopped in {sys.executable}" in message


@pytest.mark.lavis
def test_the_real_lavis_from_features_to_replies(pame, corpus, base, tmp_path):
    python, image = os.environ["PAME_LAVIS_PYTHON"], tmp_path / "pictures/d0-0_0.png"
    subprocess.run([python, "-c", REFERENCE, image], check=True)
    library = PictureStore(VisionConfig("lavis", "random.pth", frames=1, grid=1, lavis_python=python))
    dialogue = Dialogue("d", (Turn("A", "yes", media=Media(image)),))
    ours, states = library.stream("one", "all", [dialogue])(dialogue, 0)(), torch.load("states.pt")
    library.close()
    torch.testing.assert_close(ours, torch.stack([states[0], states[1:].mean(0)]), atol=3e-3, rtol=3e-3)

    lavis = ["vision.backend=lavis", "vision.encoder=random.pth"]
    report = json.loads(pame("features", corpus, *lavis, f"vision.lavis_python={python}"))
    assert report["splits"]["all"]["encoded"] == 8
    # From here on there is no LAVIS, and the stored features serve.
    pame("finetune", corpus, *small(base), *lavis)
    assert json.loads(pame("evaluate", "checkpoints/chats"))["with_picture"] == 1
    assert len(pame("generate", "checkpoints/chats", corpus).splitlines()) == 4
    new = write_with_faces(Path("new.jsonl"), random_dialogues(1, 1))
    assert "BACKEND=lavis" in pame("generate", "checkpoints/chats", new, fails=True)
    assert json.loads(pame("generate", "checkpoints/chats", new, f"vision.lavis_python={python}"))["reply"]
