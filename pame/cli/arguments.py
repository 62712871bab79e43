"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from pame.config import Config, Layer, given_layers, merge
from pame.errors import UserError

Dataset = Annotated[
    str,
    typer.Argument(help="meld, iemocap, empatheticdialogues, everyday, or your own corpus's folder or file."),
]
Model = Annotated[str, typer.Argument(help="A run, a model/ folder or a Hugging Face Hub id.")]
Root = Annotated[Path | None, typer.Option(help="Your copy of a public corpus. The same as data.root=PATH.")]
Configs = Annotated[
    list[str] | None,
    typer.Option(
        "--config", "-c", metavar="NAME|FILE", help="chat, cpu, paper, tiny, an ablation, or a YAML file."
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as seed=1.", show_default=False),
]
Split = Annotated[str, typer.Option(help="train, valid or test.")]
Slurm = Annotated[bool, typer.Option("--slurm", help="Submit it to SLURM, and print each job's id.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="With --slurm: only print each job's script.")]


def refuse_job_settings(overrides: list[str], dry_run: bool) -> None:
    """Without --slurm, or the work would be done on a login node."""
    if for_jobs := ["--dry-run"] * dry_run + [item for item in overrides if item.startswith("slurm.")]:
        raise UserError(
            f"{for_jobs[0]} is for a SLURM job. Add --slurm (SLURM=1), or leave it out. "
            "On this machine, trainer.devices says how many GPUs to use."
        )


def corpus_layers(
    dataset: str, root: Path | None, configs: list[str] | None, overrides: list[str] | None
) -> list[Layer]:
    """The arguments of a command that takes a corpus and no run, read as fine-tuning reads them."""
    data = {"name": dataset} | ({"root": str(root)} if root else {})
    return [*given_layers(configs or (), overrides or (), "finetune"), ("DATASET", {"data": data})]


def corpus_config(
    dataset: str, root: Path | None, configs: list[str] | None, overrides: list[str] | None
) -> Config:
    return merge(corpus_layers(dataset, root, configs, overrides))


def print_once(result: object) -> None:
    """Under torchrun or srun, every rank has the result."""
    from pame.distributed.launch import has_led

    if has_led():
        print(result)
