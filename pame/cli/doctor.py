"""`pame doctor`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from pame.cli.arguments import Configs, Overrides
from pame.config import given_layers, merge

app = typer.Typer()


@app.command()
def doctor(
    overrides: Overrides = None,
    config: Configs = None,
    timeout: Annotated[float, typer.Option(min=0, max=3600, help="Seconds for the all-reduce.")] = 60,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """Check the devices, their connection, the data and W&B. Fails if training would."""
    settings = merge(given_layers(config or (), overrides or ()))
    from pame.training.doctor import doctor

    all_ok = True
    for finding in doctor(settings, timeout):
        line = f"{finding.topic:<11} {'' if finding.ok else 'PROBLEM: '}{finding.text}"
        print(json.dumps(asdict(finding)) if as_json else line, flush=True)
        all_ok &= finding.ok
    if not all_ok:
        raise typer.Exit(1)
