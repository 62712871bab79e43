"""A stand-in for CUDA's rules on a CPU: which calls wait for the device, and which mix two devices."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

GPU = torch.device("cuda", 0)
# The host needs their result, or its size.
READS = {"tolist", "item", "__bool__", "__int__", "__float__", "__index__", "equal", "nonzero", "bincount"}
READS |= {"unique", "unique_consecutive", "masked_select", "isin"}
FROM_LISTS = {"tensor", "as_tensor", "new_tensor"}


def is_there(value):
    return getattr(value, "on_gpu", False)


def is_gpu(value):
    return isinstance(value, torch.device) and value.type == "cuda"


class PretendGpu(TorchFunctionMode):
    """Within it, tensors that were sent to `GPU`, and those made from them, claim to be there."""

    def __init__(self, *modules):
        super().__init__()
        self.waits = []
        self.weights = [tensor for m in modules for tensor in (*m.parameters(), *m.buffers())]

    def __enter__(self):
        for tensor in self.weights:
            tensor.on_gpu = True
        return super().__enter__()

    def __torch_function__(self, function, _, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name == "__get__":
            claims = {"device": GPU, "is_cpu": False, "is_cuda": True} if is_there(args[0]) else {}
            if (attribute := getattr(function.__self__, "__name__", "")) in claims:
                return claims[attribute]
        if name == "pin_memory":
            assert not is_there(args[0]), "only the host's memory can be pinned"
            return args[0]
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        devices = [leaf for leaf in leaves if isinstance(leaf, torch.device)] + [torch.device("cpu")] * (
            name == "cpu"
        )
        was_there = any(map(is_there, tensors))
        goes_there = is_gpu(devices[0]) if devices else was_there
        args, kwargs = tree_map(lambda leaf: torch.device("cpu") if is_gpu(leaf) else leaf, (args, kwargs))
        result = function(*args, **kwargs)
        if name in ("to", "cpu") and devices:
            waits = was_there != goes_there and not (goes_there and kwargs.get("non_blocking"))
            result = result.clone() if was_there != goes_there else result
        elif name in ("__getitem__", "__setitem__") and is_there(args[0]):
            parts = args[1] if isinstance(args[1], tuple) else [args[1]]
            indices = [part for part in parts if isinstance(part, Tensor | list)]
            waits = any(not is_there(part) or part.dtype == torch.bool or not part.ndim for part in indices)
            waits |= name == "__setitem__" and bool(indices) and not is_there(args[2])
        else:
            waits = (was_there and name in READS) or (goes_there and name in FROM_LISTS)
            assert len({is_there(tensor) for tensor in tensors if tensor.ndim}) < 2, f"{name} mixes devices"
        self.waits += [name] * waits
        for tensor in tree_leaves(result):
            if goes_there and isinstance(tensor, Tensor):
                tensor.on_gpu = True
        return result
