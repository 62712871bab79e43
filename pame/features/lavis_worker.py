"""Run by LAVIS's own Python, so it imports nothing of PAME: arrays of frames in, their states out.

Arguments: the descriptor of a connection, and a checkpoint's file or "base".
"""

import io
import sys
import warnings
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from omegaconf import OmegaConf
from PIL import Image


def load(checkpoint: str) -> tuple[Any, Any]:
    """LAVIS's model, and its preprocessing of an image."""
    from lavis.common.registry import registry
    from lavis.models import load_preprocess

    kind = registry.get_model_class("blip_feature_extractor")
    config = OmegaConf.load(kind.default_config_path("base"))
    released, config.model.pretrained = config.model.pretrained, None
    model = kind.from_config(config.model)
    # Loaded in a step of its own, because LAVIS would leave missing weights random without a word.
    loading = model.load_from_pretrained(released if checkpoint == "base" else checkpoint)
    if missing := [key for key in loading.missing_keys if key.startswith("visual_encoder.")]:
        raise ValueError(f"{checkpoint} lacks {len(missing)} weights, such as {missing[0]}")
    return model.eval(), load_preprocess(config.preprocess)[0]["eval"]


def serve(connection: Connection, checkpoint: str) -> None:
    warnings.simplefilter("ignore")
    try:
        model, preprocess = load(checkpoint)
    except Exception as error:
        sys.exit(f"LAVIS: {type(error).__name__}: {error}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device)
    while True:
        try:
            frames = np.load(io.BytesIO(connection.recv_bytes()))
        except EOFError:
            return
        pixels = torch.stack([preprocess(Image.fromarray(frame)) for frame in frames]).to(device)
        answer = io.BytesIO()
        np.save(answer, model.extract_features({"image": pixels}, mode="image").image_embeds.cpu().numpy())
        connection.send_bytes(answer.getvalue())


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), sys.argv[2])
