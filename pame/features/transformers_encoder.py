"""BLIP's vision tower, or any model like ViT, through Hugging Face transformers."""

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from transformers.image_processing_base import ImageProcessingMixin
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from pame.errors import UserError
from pame.features.encoder import VisionEncoder, weights_digest
from pame.gpu import default_device
from pame.io.hub import load_model, loading

DEFAULT = "Salesforce/blip-image-captioning-base"
_CLASSES = {"blip": "BlipForConditionalGeneration", "blip_vision_model": "BlipVisionModel"}
_EXAMPLE = "facebook/dinov2-small"
_CURE = f"Set vision.encoder to a folder with a whole copy of it, or to another model such as {_EXAMPLE}."


class TransformersEncoder(VisionEncoder):
    def __init__(self, name: str) -> None:
        self.name = name
        with loading("vision encoder", name, _CURE) as source:
            self.tower = _load_tower(source)
            # Pillow's, even beside torchvision, whose resizing gives other pixels.
            self.processor = AutoImageProcessor.from_pretrained(source, backend="pil")
            preprocessing = ImageProcessingMixin.get_image_processor_dict(source)[0]
        used = (weight for key, weight in self.tower.named_parameters() if not key.startswith("pooler."))
        self.digest = weights_digest(used, preprocessing)
        self.device = default_device()

    def prepare(self, frame: Image.Image) -> np.ndarray:
        return self.processor(frame, return_tensors="np")["pixel_values"][0]

    @torch.inference_mode()
    def states(self, prepared: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        pixels = torch.from_numpy(np.stack(prepared)).to(self.device)
        # Not pooler_output, which BLIP normalises twice.
        states = self.tower.to(self.device)(pixel_values=pixels).last_hidden_state
        rows, columns = (size // self.tower.config.patch_size for size in pixels.shape[2:])
        leading = states.shape[1] - rows * columns  # a class token and registers, if the model has them
        if states.ndim != 3 or leading < 0:
            raise _not_vit(self.name)
        summary = states[:, 0] if leading else states.mean(1)
        return summary, states[:, leading:].unflatten(1, (rows, columns))

    def close(self) -> None:
        self.tower.cpu()


def _load_tower(name: str) -> transformers.PreTrainedModel:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if not isinstance(getattr(getattr(config, "vision_config", config), "patch_size", None), int):
        raise _not_vit(name)
    kind = getattr(transformers, _CLASSES.get(config.model_type, "AutoModel"))
    prefix = "vision_model." if hasattr(config, "vision_config") else ""
    model = load_model(kind, name, needs=lambda key: key.startswith(prefix))
    return getattr(model, "vision_model", model).eval()


def _not_vit(name: str) -> UserError:
    return UserError(f"vision.encoder: '{name}' has no state for each patch, as ViT has. Try {_EXAMPLE}.")
