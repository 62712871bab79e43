"""Writing weights."""

from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from pame.io.atomic import replacing


def save_weights(weights: dict[str, Tensor], path: Path) -> None:
    with replacing(path) as partial:
        partial.touch()
        usual = partial.stat().st_mode
        save_file(weights, partial)
        partial.chmod(usual)  # the library leaves it readable by its owner alone
