"""`pame doctor`: what a run would find on this machine. It downloads nothing."""

import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import metadata

import torch
from huggingface_hub import try_to_load_from_cache

from pame.config import Config
from pame.data_modules.corpora import open_corpus
from pame.data_modules.empathetic_dialogues import EmpatheticDialogues
from pame.data_modules.meld import Meld
from pame.dialogue import SPLITS
from pame.distributed.all_reduce import MEGABYTES, all_reduce_seconds
from pame.distributed.trainer import local_devices, make_trainer
from pame.errors import UserError, first_line
from pame.gpu import UnusableGpu
from pame.io.cache import cache_folder
from pame.io.paths import with_home
from pame.runs.provenance import git_commit
from pame.training.hardware import training_precision
from pame.training.wandb_account import chosen_mode

GRADIENT_MEGABYTES = 900  # of the default model, in fp32
RUN_GIGABYTES = 7.2  # its checkpoint and its best weights, each beside the one that it replaces


@dataclass
class Finding:
    topic: str
    text: str
    ok: bool = True


def doctor(config: Config, timeout: float) -> Iterator[Finding]:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("pame", "torch", "lightning"))
    yield Finding("Versions", f"{versions}, Python {platform.python_version()}, commit {git_commit()}")
    try:
        yield from _hardware(config, timeout)
    except UnusableGpu as error:
        yield Finding("Device", str(error), ok=False)
    yield from _data(config)
    yield _tracking(config)
    yield Finding("SLURM", "sbatch is installed" if shutil.which("sbatch") else "sbatch is not installed")
    folder = with_home(config.run.dir or "checkpoints").absolute()
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free / 1e9
    text = f"{free:.0f} GB free for {folder}. A run of the default model needs up to {RUN_GIGABYTES} GB."
    yield Finding("Disk", text)


def _hardware(config: Config, timeout: float) -> Iterator[Finding]:
    precision = training_precision(config.trainer.get("accelerator", "auto"))
    trainer = make_trainer({"precision": precision} | config.trainer)
    devices = local_devices(trainer)
    for device in dict.fromkeys(devices):
        if device.type == "cuda":
            card = torch.cuda.get_device_properties(device)
            yield Finding("Device", f"{device}, {card.name}, {card.total_memory / 2**30:.0f} GiB")
        elif device.type == "cpu":
            yield Finding("Device", f"cpu, {torch.get_num_threads()} threads. {_why_no_gpu()}".strip())
        else:
            yield Finding("Device", str(device))
    on_gpu = devices[0].type == "cuda"
    yield Finding("Precision", trainer.precision + ", with TF32" * (on_gpu and config.hardware.tf32))
    if len(devices) == 1 and devices[0].type != "cpu":
        yield Finding("All-reduce", "not needed with one device")
        return
    devices = devices * 2 if len(devices) == 1 else devices
    try:
        seconds = all_reduce_seconds(devices, timeout)
    except UserError as error:
        yield Finding("All-reduce", str(error), ok=False)
        return
    yield Finding(
        "All-reduce",
        f"{MEGABYTES} MB between {len(devices)} {'GPUs' if on_gpu else 'CPU processes'} in "
        f"{1000 * seconds:.0f} ms, {MEGABYTES / 1000 / seconds:.1f} GB/s. The default model's gradients "
        f"would take {1000 * seconds * GRADIENT_MEGABYTES / MEGABYTES:.0f} ms a step.",
    )


def _why_no_gpu() -> str:
    if torch.cuda.is_available():
        return ""
    return "torch sees no GPU." if torch.version.cuda else "This build of torch has no CUDA."


def _data(config: Config) -> Iterator[Finding]:
    """The corpus of `data.name`, and with the default one also MELD."""
    names = [config.data.name]
    if config.data == Config().data:
        names.append(Meld.name)
    for name in names:
        try:
            corpus = open_corpus(replace(config.data, name=name), media=False)
            if isinstance(corpus, Meld | EmpatheticDialogues) and not (
                config.data.root or _cached(corpus.name)
            ):
                yield Finding("Data", f"{name} is not downloaded yet. Training does it, or `pame prepare`.")
                continue
            splits = {split: corpus.read(split) for split in SPLITS}
        except (UserError, OSError) as error:
            yield Finding("Data", str(error), ok=False)
            continue
        counts = ", ".join(f"{len(dialogues):,} {split}" for split, dialogues in splits.items())
        yield Finding("Data", f"{corpus.name} has {counts} dialogues.")
    base = config.model.base
    is_here = with_home(base).is_dir() or _on_hub_cache(base)
    yield Finding("Base model", f"{base} is {'here' if is_here else 'not downloaded yet'}.")


def _cached(corpus: str) -> bool:
    return len(list(cache_folder(corpus).glob("*.csv"))) >= len(SPLITS)


def _on_hub_cache(name: str) -> bool:
    try:
        files = ("model.safetensors", "pytorch_model.bin")
        return any(isinstance(try_to_load_from_cache(name, file), str) for file in files)
    except ValueError:  # no Hub id
        return False


def _tracking(config: Config) -> Finding:
    try:
        mode, why = chosen_mode(config.wandb)
    except Exception as error:  # the client raises many kinds
        return Finding("W&B", f"cannot be used: {first_line(error)}", ok=False)
    return Finding("W&B", f"{mode}, as {why}")
