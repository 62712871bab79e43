"""What the results say of the machine and the workloads."""

import platform
from typing import Any

import torch
import transformers

from pame.benchmark.chat_workload import ChatWorkload
from pame.benchmark.paper_workload import Workload, tokens_a_reply
from pame.benchmark.plain import one_device
from pame.benchmark.rows import GENERATING_BATCH, prompt_tokens
from pame.config import Config


def machine_setup(config: Config) -> dict[str, Any]:
    return {
        "device": _device_name(one_device(config).strategy.root_device),
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
        "transformers": transformers.__version__,
    }


def paper_setup(work: Workload) -> dict[str, Any]:
    timed = work.timed_prompts(GENERATING_BATCH)
    return {
        "precision": {"train": one_device(work.config).precision, "generate": "32-true"},
        "blocks": work.shape.num_layers,
        "width": work.shape.hidden_size,
        "dialogues": len(work.trees),
        "answered_dialogues": len(work.answered),
        "decoding_steps": work.config.decode.max_steps,
        "tokens_per_reply": {
            "sample": tokens_a_reply(work.trees, work.rows, work.config.seed),
            "split": work.whole,
        },
        "prompt_tokens_per_reply": {
            "sample": prompt_tokens(timed) / sum(map(len, timed)),
            "split": work.whole_prompts,
        },
    }


def chat_setup(work: ChatWorkload) -> dict[str, Any]:
    config, answering = work.config, str(work.answering_dtype).removeprefix("torch.")
    return {
        "chat": {
            "base": config.model.base,
            "corpus": config.data.name,
            "lora_rank": config.model.lora_rank,
            "precision": {"train": one_device(config).precision, "generate": answering},
            "steps": len(work.steps),
            "batch_size": config.data.batch_size,
            "answered_dialogues": len(work.answered),
            "streamed_replies": len(work.streamed),
            "decoding_steps": config.decode.max_steps,
        }
    }


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return (
        str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
        if device.type == "cpu"
        else device.type
    )
