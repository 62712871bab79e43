"""Whether torch can use a GPU, and what keeps one busy."""

import re

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pame.errors import UserError, first_line

HOST = torch.device("cpu")
LEAST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version
OLD_GPU_BUILD = "cu126"


class UnusableGpu(UserError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause}\nFor an older driver or card, install torch's build for CUDA 12.6:\n"
            f"  pip install torch=={torch.__version__.partition('+')[0]}+{OLD_GPU_BUILD} "
            f"--index-url https://download.pytorch.org/whl/{OLD_GPU_BUILD}\n"
            'Or choose another card with CUDA_VISIBLE_DEVICES, or the CPU with CUDA_VISIBLE_DEVICES="".'
        )


def require_usable(device: torch.device) -> None:
    """Under Lightning, torch counts GPUs without starting CUDA, so it also counts those it cannot use."""
    if device.type != "cuda" or not (cuda := torch.version.cuda):
        return
    try:
        major, minor = torch.cuda.get_device_capability(device)
    except RuntimeError as error:
        least = LEAST_DRIVER.get(cuda.partition(".")[0])
        needs = f", which needs NVIDIA's driver {least} or later" if least else ""
        raise UnusableGpu(
            f"CUDA does not start: {first_line(error).partition('. ')[0]}. This torch is built for CUDA "
            f"{cuda}{needs}. `nvidia-smi` shows yours."
        ) from None
    oldest = min(map(int, re.findall(r"\d+", " ".join(torch.cuda.get_arch_list()))), default=0)
    if 10 * major + minor < oldest:
        raise UnusableGpu(
            f"{torch.cuda.get_device_name(device)} has compute capability {major}.{minor}, and this torch, "
            f"built for CUDA {cuda}, needs {oldest / 10} or more."
        )


def default_device() -> torch.device:
    require_usable(device := torch.device("cuda") if torch.cuda.is_available() else HOST)
    return device


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`to`. A plain copy from the host would wait until the GPU has run out of queued work."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def fused_attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float | None = None
) -> Tensor:
    """torch's, but never by cuDNN, which plans anew for every shape. No two of our passes have the same."""
    if not (queries.is_cuda and torch.backends.cuda.cudnn_sdp_enabled()):
        return scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        return scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    finally:
        torch.backends.cuda.enable_cudnn_sdp(True)
