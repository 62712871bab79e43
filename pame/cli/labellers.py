"""`pame labellers`: make the linear models that label replies and check steering."""

import json
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Train the linear models that label replies and check steering.", no_args_is_help=True)


@app.command()
def train(
    name: Annotated[str, typer.Argument(help="intent_labeller, intent_checker or news_checker.")],
    root: Annotated[Path | None, typer.Option(help="Your copy of EmpatheticDialogues.")] = None,
    intents: Annotated[Path | None, typer.Option(help="The folder of EmpatheticIntents' CSV files.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Where to save it.", show_default="checkpoints/NAME.safetensors")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the weights at --out.")] = False,
) -> None:
    """Train one, and print its figures on EmpatheticDialogues' test split as JSON."""
    from pame.training import labellers

    out = out or Path("checkpoints", f"{name}.safetensors")
    print(json.dumps(labellers.train(name, out, root, intents, overwrite)))
