"""`pame export`."""

from pathlib import Path
from typing import Annotated

import typer

from pame.cli.arguments import Model, Overrides
from pame.exporting.folder import require_unused

app = typer.Typer()


@app.command()
def export(
    run: Model,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    overrides: Overrides = None,
    dtype: Annotated[
        str, typer.Option(help="float32 keeps PAME's replies. bfloat16 and float16 are half the size.")
    ] = "float32",
) -> None:
    """Write a `chat` model as a plain transformers model, for llama.cpp, Ollama or vLLM."""
    require_unused(folder)
    from pame.exporting.export import export

    print(export(run, folder, *overrides or (), dtype=dtype))
