"""TRL's `SFTTrainer` with PAME's adapters, optimiser and number of steps, and a loss on replies alone."""

import math
from collections.abc import Sequence
from importlib.metadata import version
from importlib.util import find_spec
from itertools import cycle, islice
from typing import Any

import huggingface_hub.constants
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, TrainerCallback

from pame.benchmark.chat_workload import ChatWorkload, Sample
from pame.benchmark.lap import Lap, clock
from pame.benchmark.plain import fastest_attention, frozen_dtype, one_device
from pame.benchmark.rows import Row, dialogue_row
from pame.cpu import keep_freed_memory
from pame.io.hub import load_model
from pame.model.backbones import lora
from pame.training.hardware import allowing_tf32


def obstacle(_: ChatWorkload) -> str | None:
    return None if find_spec("trl") else "TRL is not installed. In PAME's folder, run: pip install '.[bench]'"


def obstacle_to_dialogues(work: ChatWorkload) -> str | None:
    try:
        _dialogue_rows([work.first_step, *work.steps])
    except ValueError as error:
        return f"Under this chat template {error}, so one row cannot hold a dialogue."
    return obstacle(work)


def train_dialogues(work: ChatWorkload) -> Lap:
    """In PAME's own steps, which are grouped by length. It cannot hold controls."""
    first, timed, checked = map(_dialogue_rows, ([work.first_step], work.steps, work.steps[-1:]))
    return _train(work, first, timed, checked, "words", padding_free=False)


def train_replies(work: ChatWorkload) -> Lap:
    """With PAME's controls: the same replies, dealt evenly to as many steps.

    Without padding, transformers keeps the rows apart by their positions. That beat sorting them by length.
    """
    first, rows, checked = (
        [row for step in steps for sample in step for row in sample.rows]
        for steps in ([work.first_step], work.steps, work.steps[-1:])
    )
    steps = len(work.steps)
    timed = [row for step in range(steps) for row in rows[step::steps]]
    first = list(islice(cycle(first), math.ceil(len(rows) / steps)))
    return _train(work, first, timed, checked, "controls", padding_free=True)


def sft_trainer(
    work: ChatWorkload, rows: Sequence[Row], batch_size: int, checked: Sequence[Row], padding_free: bool
) -> Any:
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL would report each trainer to the Hub
    from datasets import Dataset, disable_progress_bars
    from trl import SFTConfig, SFTTrainer

    config, optim, ours = work.config, work.config.optim, one_device(work.config)
    on_cpu = ours.strategy.root_device.type == "cpu"
    arguments = SFTConfig(
        output_dir=str(work.folder / "trl"),
        use_cpu=on_cpu,
        bf16=ours.precision == "bf16-mixed",
        fp16=ours.precision == "16-mixed",
        activation_checkpointing=False,
        train_sampling_strategy="sequential",  # the rows come in their best order
        per_device_train_batch_size=batch_size,
        per_device_eval_batch_size=len(checked),
        max_length=None,
        padding_free=padding_free,
        num_train_epochs=1,
        optim="adamw_torch_fused",
        learning_rate=optim.lr,
        weight_decay=optim.weight_decay,
        max_grad_norm=config.trainer.get("gradient_clip_val") or 0,
        dataloader_pin_memory=not on_cpu,
        logging_strategy="no",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        seed=config.seed,
    )
    arguments._n_gpu = min(1, arguments.n_gpu)  # it would take every GPU that it sees
    disable_progress_bars()
    train, valid = (
        Dataset.from_list([{"input_ids": row.ids, "labels": row.labels} for row in part])
        for part in (rows, checked)
    )
    model = load_model(
        AutoModelForCausalLM, work.base, dtype=frozen_dtype(ours), attn_implementation=fastest_attention(ours)
    )
    adapters = lora.lora_config(model, work.config.model)
    adapters.task_type = "CAUSAL_LM"
    trainer = SFTTrainer(
        model,
        arguments,
        train_dataset=train,
        eval_dataset=valid,
        processing_class=AutoTokenizer.from_pretrained(work.base),
        peft_config=adapters,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def _train(
    work: ChatWorkload, first: list[Row], timed: list[Row], checked: list[Row], reads: str, padding_free: bool
) -> Lap:
    trainer = sft_trainer(work, first + timed, len(first), checked, padding_free)
    trainer.add_callback(stopwatch := _Stopwatch())
    loss = trainer.evaluate()["eval_loss"]
    keep_freed_memory(trainer.args.device)  # as PAME does
    with allowing_tf32(work.config.hardware.tf32):
        trainer.train()
    tokens = sum(batch["input_ids"].numel() for batch in islice(trainer.get_train_dataloader(), 1, None))
    replies = sum(len(sample.rows) for step in work.steps for sample in step)
    seconds, padding = stopwatch.ends[-1] - stopwatch.ends[0], tokens - sum(map(len, timed))
    return Lap(seconds, replies, tokens, padding, losses={reads: loss}, build=f"TRL {version('trl')}")


def _dialogue_rows(steps: Sequence[Sequence[Sample]]) -> list[Row]:
    return [dialogue_row(sample.bare_rows) for step in steps for sample in step]


class _Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, args: Any, *_: Any, **__: Any) -> None:
        self.ends.append(clock(args.device))
