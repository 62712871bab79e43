"""Whisper's encoder, or a model like wav2vec2, through Hugging Face transformers."""

from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, gelu

from pame.cpu import speed_up
from pame.errors import UserError
from pame.features.encoder import Encoder, weights_digest
from pame.features.sound import RATE
from pame.gpu import default_device
from pame.io.hub import load_model, loading

DEFAULT = "openai/whisper-base"
CHUNK = 30 * RATE  # samples: all that Whisper has positions for
_CURE = f"Set audio.encoder to a Whisper or a wav2vec2, such as {DEFAULT}, or to a folder with a copy of one."


class SoundEncoder(Encoder):
    def __init__(self, name: str) -> None:
        with loading("audio encoder", name, _CURE) as source:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            self.is_whisper = config.model_type == "whisper"
            if not (self.is_whisper or hasattr(config, "conv_stride")):
                raise UserError(f"audio.encoder: '{name}' is a {config.model_type}. {_CURE}")
            self.extractor = transformers.AutoFeatureExtractor.from_pretrained(source)
            model = load_model(transformers.AutoModel, source, needs=lambda key: not _is_unused(key))
        self.tower: Any = (model.get_encoder() if self.is_whisper else model).eval()
        used = (weight for key, weight in self.tower.named_parameters() if not _is_unused(key))
        self.digest = weights_digest(used, getattr(self.extractor, "do_normalize", None))
        self.device = default_device()
        speed_up(self.tower)

    def prepare(self, frame: np.ndarray) -> np.ndarray:
        return frame

    @torch.inference_mode()
    def encode(self, prepared: list[np.ndarray], grid: int) -> Tensor:
        """[sounds, 1 + grid, width]: the mean state of each sound, and of its equal segments."""
        encoded = []
        for samples in prepared:
            states = torch.cat([*map(self.states, np.array_split(samples, -(-len(samples) // CHUNK)))])
            encoded.append(torch.cat([states.mean(0)[None], adaptive_avg_pool1d(states.T, grid).T]))
        return torch.stack(encoded).to("cpu", torch.float16)

    def states(self, samples: np.ndarray) -> Tensor:
        """[moments, 2 * hidden size], of two layers: the last ones keep the words and lose the voice."""
        layers = self.layers(samples)
        return torch.cat([layers[len(layers) // 2], layers[3 * len(layers) // 4]], dim=1)

    def layers(self, samples: np.ndarray) -> list[Tensor]:
        """The first layer's input, and each one's output. Whisper's own `forward` would need 30 s."""
        tower = self.tower.to(self.device)
        inputs = self.extractor(samples, sampling_rate=RATE, padding="longest", return_tensors="pt")
        inputs = inputs[self.extractor.model_input_names[0]].to(self.device)
        if not self.is_whisper:
            return [states[0] for states in tower(inputs, output_hidden_states=True).hidden_states]
        states = gelu(tower.conv2(gelu(tower.conv1(inputs)))).mT
        layers = [states + tower.embed_positions.weight[: states.shape[1]]]
        for layer in tower.layers:
            layers.append(layer(layers[-1], None))
        return [states[0] for states in layers]

    def close(self) -> None:
        self.tower.cpu()


def _is_unused(weight: str) -> bool:
    return weight.startswith("decoder.") or weight.endswith("masked_spec_embed")
