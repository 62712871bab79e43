"""llama.cpp's server, started on loopback for one lap, with parallel slots and its prompt cache."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import requests
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from pame.benchmark.chat_workload import ChatWorkload, Sample
from pame.benchmark.gguf_file import FAMILIES, can_write, write_gguf
from pame.benchmark.lap import Lap
from pame.benchmark.plain import one_device
from pame.benchmark.rows import Row, shared_length
from pame.benchmark.streams import time_streams
from pame.errors import UserError
from pame.io.atomic import writing
from pame.io.hub import load_model

PROGRAM = "llama-server"
SLOTS = 64  # it gains from large batches. One cache for all slots (`--kv-unified`) was slower.
TIMEOUT = 600  # seconds, to start or to answer


def obstacle(work: ChatWorkload) -> str | None:
    if not shutil.which(PROGRAM):
        return f"{PROGRAM} is not on the PATH. Install llama.cpp, best built for this machine."
    if not find_spec("gguf"):
        return "gguf is not installed. In PAME's folder, run: pip install '.[bench]'"
    if not can_write(AutoConfig.from_pretrained(work.base)):
        return f"The benchmark converts only {', '.join(FAMILIES)}, with unscaled rotary positions."
    if not (_on_cpu(work) or "MiB free" in _output("--list-devices").replace("0 MiB, 0 MiB free", "")):
        return f"This {PROGRAM} has no GPU. Install a build that has, or set trainer.accelerator=cpu."
    return None


def generate(work: ChatWorkload, in_8_bits: bool = False) -> Lap:
    """A dialogue keeps its slot, whose cache then holds the history of its next reply."""
    slots = min(SLOTS, len(work.answered))
    first = work.warm_up.rows[0].history
    opening = first[: 1 + min(shared_length(first, sample.rows[0].history) for sample in work.answered)]
    free: SimpleQueue[int] = SimpleQueue()
    with _serving(work, slots, in_8_bits) as server, ThreadPoolExecutor(slots) as pool:

        def warm_up(slot: int) -> None:
            """In a long run, every slot holds the system prompt."""
            server.ask(Row(opening, []), slot, n_predict=2)
            free.put(slot)

        def answer(sample: Sample) -> list[str]:
            slot = free.get()
            try:
                return [work.tokenizer.decode(server.ask(row, slot).json()["tokens"]) for row in sample.rows]
            finally:
                free.put(slot)

        list(pool.map(warm_up, range(slots)))
        start = time.perf_counter()
        # The longest first, so that the slots end together.
        order = sorted(range(len(work.answered)), key=lambda at: -len(work.answered[at].rows))
        answers = {at: pool.submit(answer, work.answered[at]) for at in order}
        greedy = [text for at in sorted(answers) for text in answers[at].result()]
        return server.described(Lap(time.perf_counter() - start, len(greedy), greedy=greedy))


def stream(work: ChatWorkload, in_8_bits: bool = False) -> Lap:
    with _serving(work, 1, in_8_bits) as server:

        def one(sample: Sample) -> tuple[str, float]:
            start, ids, times = time.perf_counter(), [], []
            for line in filter(None, server.ask(sample.rows[-1], 0, stream=True).iter_lines()):
                ids += json.loads(line.removeprefix(b"data: "))["tokens"]
                times.append(time.perf_counter())
            return work.tokenizer.decode(ids), times[0] - start

        return server.described(time_streams(work, one))


@dataclass(frozen=True)
class _Server:
    work: ChatWorkload
    process: subprocess.Popen[bytes]
    url: str
    log: Path

    def call(self, method: str, path: str, **options: Any) -> requests.Response:
        session = requests.Session()
        session.trust_env = False  # no proxy
        response = session.request(method, self.url + path, timeout=TIMEOUT, **options)
        response.raise_for_status()
        return response

    def ask(self, row: Row, slot: int, stream: bool = False, **options: Any) -> requests.Response:
        body = {
            "prompt": row.history,
            "id_slot": slot,
            "cache_prompt": True,
            "n_predict": self.work.config.decode.max_steps,
            "samplers": ["top_k"],
            "top_k": 1,
            "logit_bias": [[id, False] for id in self.work.unwritten],
            "return_tokens": True,
            "response_fields": ["tokens"],
            "stream": stream,
        }
        return self.call("POST", "/completion", json=body | options, stream=stream)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + TIMEOUT
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(requests.RequestException):
                self.call("GET", "/health")
                return
            time.sleep(0.05)
        raise requests.ConnectionError("it did not start")

    def described(self, lap: Lap) -> Lap:
        """Its speed depends on the instructions that it was built for, which its log names."""
        log = self.log.read_text(errors="replace")
        features = re.findall(r"(\w+) = 1 \|", "".join(re.findall(r"system_info:.*?\|(.*)", log)))
        build = f"llama.cpp {self.call('GET', '/props').json().get('build_info')} with {', '.join(features)}"
        return replace(lap, server_memory_gb=self._memory_gb(), build=build)

    def _memory_gb(self) -> float:
        """The most that was resident. Only Linux records that, so elsewhere it is what is resident now."""
        if (status := Path(f"/proc/{self.process.pid}/status")).exists():
            kilobytes = status.read_text().partition("VmHWM:")[2].split()[0]
        else:
            kilobytes = subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)], text=True)
        return int(kilobytes) * 1024 / 1e9


@contextmanager
def _serving(work: ChatWorkload, slots: int, in_8_bits: bool) -> Iterator[_Server]:
    kind = "Q8_0" if in_8_bits else {torch.float32: "F32", torch.bfloat16: "BF16"}[work.answering_dtype]
    if not (file := work.folder / f"{kind}.gguf").exists():
        with writing(file):
            write_gguf(
                load_model(AutoModelForCausalLM, work.base, dtype="auto"), file, kind, work.tokenizer.end
            )
    longest = max(len(sample.rows[-1].history) for sample in (work.warm_up, *work.answered))
    room, threads = longest + work.config.decode.max_steps + 8, str(torch.get_num_threads())
    cache = "f32" if kind == "F32" else "f16"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {
        "--model": file,
        "--host": "127.0.0.1",
        "--port": port,
        "--threads": threads,
        "--threads-http": slots + 2,
        "--parallel": slots,
        "--ctx-size": slots * room,
        "--cache-type-k": cache,
        "--cache-type-v": cache,
        "--flash-attn": "off" if kind == "F32" else "auto",  # it would round the cache to 16 bits
        "--cache-ram": 0,  # copies of idle slots, which no later prompt here would use
        **({"--device": "none"} if _on_cpu(work) else {"--gpu-layers": 999, "--split-mode": "none"}),
    }
    command = [PROGRAM, "--offline", *(str(part) for option in options.items() for part in option)]
    blas_threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), threads)
    log = work.folder / "server.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | blas_threads) as process,
    ):
        try:
            server = _Server(work, process, f"http://127.0.0.1:{port}", log)
            server.wait_until_ready()
            yield server
        except requests.RequestException as error:
            last = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
            raise UserError(
                f"{PROGRAM} failed ({error}). Update it, or take it off the PATH.\n{last}"
            ) from None
        finally:
            process.kill()


def _on_cpu(work: ChatWorkload) -> bool:
    return one_device(work.config).strategy.root_device.type == "cpu"


def _output(option: str) -> str:
    return subprocess.run(
        [PROGRAM, option], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout
