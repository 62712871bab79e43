"""`pame bench`."""

import json
from typing import Annotated

import typer

from pame.cli.arguments import Configs, Overrides, Root
from pame.config import given_layers
from pame.errors import UserError, suggest

app = typer.Typer()

RACES = ("chat-train", "chat-generate", "chat-stream", "paper-train", "paper-generate")


@app.command()
def bench(
    overrides: Overrides = None,
    config: Configs = None,
    root: Root = None,
    race: Annotated[
        list[str] | None,
        typer.Option(help=f"Only this one: {', '.join(RACES)}; or all of `chat` or `paper`. Repeatable."),
    ] = None,
    dialogues: Annotated[
        int, typer.Option(min=1, max=256, help="The size. The paper's model trains on this many.")
    ] = 8,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Laps of each contender.")] = 1,
    threads: Annotated[
        int | None, typer.Option(min=1, help="Of each contender. By default, torch's.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Time training and generating against TRL, llama.cpp and transformers."""
    chosen = given_layers(config or (), overrides or (), "finetune")
    chosen += [("--root", {"data": {"root": str(root)}})] if root else []
    names = [name for word in race for name in _races(word)] if race else RACES
    from pame.benchmark.bench import bench
    from pame.benchmark.table import markdown

    results = bench(chosen, names, dialogues, rounds, threads)
    print(json.dumps(results, indent=2) if as_json else markdown(results))


def _races(word: str) -> list[str]:
    if not (names := [name for name in RACES if word in (name, name.partition("-")[0])]):
        raise UserError(f"--race: there is no race '{word}'. {suggest(word, RACES)}")
    return names
