"""A timed all-reduce between the devices, in processes of its own so that a hang can be ended."""

import multiprocessing
import statistics
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import distributed

from pame.distributed.workers import end_with_parent, start_process
from pame.errors import UserError, first_line

MEGABYTES = 100
REPEATS = 5
_GPU_CURE = "Set NCCL_P2P_DISABLE=1, which many boards need for two GeForce cards. NCCL_DEBUG=INFO says more."
_CPU_CURE = "Set GLOO_SOCKET_IFNAME to a network interface. Between GPUs, the cure is NCCL_P2P_DISABLE=1."


def all_reduce_seconds(devices: Sequence[torch.device], timeout: float) -> float:
    """The median time to add up MEGABYTES of fp32. The time-out includes starting the processes."""
    results, sender = multiprocessing.Pipe(duplex=False)
    with TemporaryDirectory() as folder:
        workers = [
            start_process(_time, devices, rank, Path(folder, "store"), sender, name=str(device))
            for rank, device in enumerate(devices)
        ]
        ended = wait([results, *(worker.sentinel for worker in workers)], timeout)
        late = "ended a process" if ended else f"did not finish in {timeout:g} s"
        result = results.recv() if results.poll() else late
        for worker in workers:
            worker.kill()
            worker.join()
    if isinstance(result, str):
        raise UserError(f"The all-reduce {result}. {_GPU_CURE if devices[0].type == 'cuda' else _CPU_CURE}")
    return result


def _time(devices: Sequence[torch.device], rank: int, store: Path, results: Connection) -> None:
    device, times = devices[rank], []
    try:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        backend = distributed.get_default_backend_for_device(device)
        distributed.init_process_group(backend, store.as_uri(), world_size=len(devices), rank=rank)
        for _ in range(1 + REPEATS):  # the first makes the connections
            values = torch.full((MEGABYTES * 250_000,), rank + 1.0, device=device)
            distributed.all_reduce(ready := values[:1].clone())
            ready.item()
            start = time.perf_counter()
            distributed.all_reduce(values)
            values[0].item()
            times.append(time.perf_counter() - start)
            # A bad peer-to-peer link can also lose the data without a word.
            if not (values == sum(range(len(devices) + 1))).all():
                raise RuntimeError("it gave a wrong sum")
        distributed.barrier()
        if rank == 0:
            results.send(statistics.median(times[1:]))
    except (RuntimeError, ValueError) as error:
        results.send(f"failed ({first_line(error)})")
    end_with_parent()  # which kills it, since NCCL can also hang while it closes
