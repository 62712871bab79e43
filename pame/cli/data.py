"""`pame data`: look at a corpus as PAME reads it."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table

from pame.data_modules.check import check_corpus
from pame.data_modules.corpora import open_corpus
from pame.data_modules.corpus import Counts
from pame.files.dialogues import dialogue_to_json

app = typer.Typer(help="Check and export corpora.", no_args_is_help=True)

Dataset = Annotated[
    str, typer.Argument(help="meld, empatheticdialogues, sample, sample_pretrain, or your own corpus folder.")
]
Root = Annotated[
    Path | None, typer.Option(help="Your copy of a public corpus. Without it, the corpus is downloaded.")
]


@app.command()
def check(
    dataset: Dataset,
    root: Root = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Count every split and list its problems. Fails if a split cannot be read."""
    report = check_corpus(open_corpus(dataset, root))
    if as_json:
        typer.echo(json.dumps(report.to_json()))
    elif report.splits:
        table = Table("split", *(Column(name, justify="right") for name in Counts._fields))
        for split, counts in report.splits.items():
            table.add_row(split, *(f"{count:,}" for count in counts))
        Console().print(table)
    for problem in report.problems:
        typer.echo(f"Problem: {problem}", err=True)
    if not report.readable:
        raise typer.Exit(1)


@app.command()
def export(
    dataset: Dataset,
    split: Annotated[str, typer.Option(help="train, valid or test.")],
    root: Root = None,
) -> None:
    """Print a split's dialogues as read, as JSON Lines in UTF-8."""
    for dialogue in open_corpus(dataset, root).read(split):
        line = json.dumps(dialogue_to_json(dialogue), ensure_ascii=False)
        sys.stdout.buffer.write(f"{line}\n".encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()  # here, where typer ends quietly if the pipe has closed
