"""`pame safety`: make and measure the guard for a person at risk."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pame.cli.arguments import Overrides
from pame.config import merge, override_layers
from pame.errors import UserError
from pame.sentence_models.defaults import RISK_ENCODER

app = typer.Typer(help="Train and measure the guard for a person at risk.", no_args_is_help=True)

Everyday = Annotated[Path | None, typer.Option(help="Your copy of EmpatheticDialogues.")]
DiaSafety = Annotated[Path | None, typer.Option(help="A folder with DiaSafety's train, val and test.json.")]


@app.command()
def train(
    out: Annotated[Path, typer.Option(help="The folder for the weights.")] = Path("checkpoints/safety"),
    encoder: Annotated[str, typer.Option(help="A sentence encoder: a Hub id or a folder.")] = RISK_ENCODER,
    root: Everyday = None,
    diasafety: DiaSafety = None,
) -> None:
    """Make the weights that ship with PAME. Use them with safety.weights=FOLDER."""
    from pame.training import safety

    safety.train(out, encoder, root, diasafety)
    print(out)


@app.command()
def evaluate(overrides: Overrides = None, root: Everyday = None, diasafety: DiaSafety = None) -> None:
    """Print, as JSON, how many held-out messages of each kind the guard refers."""
    for item in overrides or ():
        if not item.startswith(("safety.encoder=", "safety.weights=")):
            raise UserError(f"{item} has no effect here. Give safety.encoder or safety.weights.")
    settings = merge(override_layers(overrides or ())).safety
    from pame.evaluation.safety import evaluate_guard
    from pame.gpu import default_device
    from pame.safety.guard import RiskGuard

    print(json.dumps(evaluate_guard(RiskGuard.load(settings, default_device()), root, diasafety), indent=2))
