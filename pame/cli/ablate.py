"""`pame ablate`."""

import logging
import shlex
from pathlib import Path
from typing import Annotated

import typer

from pame.cli.arguments import Configs, Dataset, DryRun, Overrides, Slurm, Split, refuse_job_settings
from pame.errors import UserError

log = logging.getLogger(__name__)
app = typer.Typer()


@app.command()
def ablate(
    dataset: Dataset,
    overrides: Overrides = None,
    config: Configs = None,
    seeds: Annotated[str, typer.Option(help="Such as 0,1,2.")] = "0",
    rows: Annotated[str, typer.Option(help="`full`, configs and no_STREAM, with commas. Default: all.")] = "",
    split: Split = "test",
    folder: Annotated[
        Path | None, typer.Option("--dir", help="Default: checkpoints/DATASET-ablation.")
    ] = None,
    slurm: Slurm = False,
    dry_run: DryRun = False,
) -> None:
    """Fine-tune and evaluate each row with each seed. Repeat it to continue. Prints the rows' folders."""
    try:
        numbers = [int(seed) for seed in seeds.split(",")]
    except ValueError:
        raise UserError(f"--seeds is '{seeds}'. Write whole numbers with commas: 0,1,2.") from None
    if not slurm:
        refuse_job_settings(overrides or [], dry_run)
    from pame.training.ablation import Ablation

    names = [row.strip() for row in rows.split(",") if row.strip()]
    ablation = Ablation(dataset, config or [], overrides or [], names, numbers, split, folder)
    if slurm:
        for job in ablation.jobs(dry_run):
            print(job, flush=True)
        return
    folders = [*map(str, ablation.run())]
    print(*folders, sep="\n")
    log.info("For the table: %s", shlex.join(["pame", "report", *folders, "--split", split]))
