"""BLIP's vision tower, or any model like ViT, through Hugging Face transformers."""

import hashlib
import json

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from transformers.image_processing_base import ImageProcessingMixin
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from pame.errors import UserError, first_line
from pame.features.encoder import Encoder

DEFAULT = "Salesforce/blip-image-captioning-base"
_CLASSES = {"blip": "BlipForConditionalGeneration", "blip_vision_model": "BlipVisionModel"}
_EXAMPLE = "facebook/dinov2-small"


class TransformersEncoder(Encoder):
    def __init__(self, name: str) -> None:
        self.name = name
        transformers.logging.set_verbosity_error()
        try:
            self.tower = _load_tower(name)
            # Pillow's, even beside torchvision, whose resizing gives other pixels.
            self.processor = AutoImageProcessor.from_pretrained(name, backend="pil")
            preprocessing = ImageProcessingMixin.get_image_processor_dict(name)[0]
        except UserError:
            raise
        except Exception as error:  # each format of weights has errors of its own
            raise UserError(
                f"Cannot load the vision encoder '{name}': {first_line(error)}\n"
                f"Set vision.encoder to a folder with a copy of it, or to another model such as {_EXAMPLE}."
            ) from None
        # A sum of bit patterns is exact, and survives the library's renaming and fusing of weights.
        used = (weight for key, weight in self.tower.named_parameters() if not key.startswith("pooler."))
        total = sum(int(weight.detach().view(torch.int32).sum()) for weight in used)
        self.digest = hashlib.sha256(json.dumps([total, preprocessing], sort_keys=True).encode()).hexdigest()[
            :16
        ]
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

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
    model, loading = kind.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    prefix = "vision_model." if isinstance(getattr(model, "vision_model", None), nn.Module) else ""
    if missing := sorted(
        key for key in loading["missing_keys"] if key.startswith(prefix) and "pooler." not in key
    ):
        raise UserError(
            f"The vision encoder '{name}' lacks {len(missing)} weights, such as {missing[0]}. "
            "They would be random. Set vision.encoder to a whole checkpoint."
        )
    return (model.vision_model if prefix else model).eval()


def _not_vit(name: str) -> UserError:
    return UserError(f"vision.encoder: '{name}' has no state for each patch, as ViT has. Try {_EXAMPLE}.")
