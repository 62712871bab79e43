"""`pame bench`."""

import json
from typing import Annotated

import typer

from pame.cli.arguments import Configs, Overrides, Root
from pame.config import given_layers

app = typer.Typer()


@app.command()
def bench(
    overrides: Overrides = None,
    config: Configs = None,
    root: Root = None,
    dialogues: Annotated[
        int, typer.Option(min=1, max=256, help="To train on. Four times as many are answered.")
    ] = 8,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Laps of each contender.")] = 3,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Time training and generating against Hugging Face's GPT-2, on MELD and with random weights."""
    chosen = given_layers(config or (), overrides or (), "finetune")
    chosen += [("--root", {"data": {"root": str(root)}})] if root else []
    from pame.benchmark.bench import bench
    from pame.benchmark.table import markdown

    results = bench(chosen, dialogues, rounds)
    print(json.dumps(results, indent=2) if as_json else markdown(results))
