"""What keeps a GPU busy. The host queues work ahead of it, and each wait for it empties that queue."""

import torch
from torch import Tensor

HOST = torch.device("cpu")


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`to`, without the wait that a copy from the host otherwise takes."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
