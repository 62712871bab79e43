"""`pame personality`: train the MBTI indicator, and ask it about a text."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pame.cli.arguments import Configs, Dataset, Overrides, Root, corpus_config
from pame.dialogue import AXES
from pame.errors import UserError
from pame.io.paths import with_home

if TYPE_CHECKING:
    from pame.personality.training import Report

log = logging.getLogger(__name__)
app = typer.Typer(help="Train the MBTI indicator, or ask it about a text.", no_args_is_help=True)


@app.command()
def train(
    csv: Annotated[Path, typer.Argument(help="One row a user: type, and posts joined by |||.")],
    out: Annotated[Path, typer.Option(help="Where to save the weights.")] = Path(
        "checkpoints/indicator.safetensors"
    ),
    seed: Annotated[int, typer.Option(min=0, help="Decides which users are held out.")] = 0,
    mask: Annotated[bool, typer.Option(help="Hide type and function names, which give it away.")] = True,
    half: Annotated[
        int | None, typer.Option(min=1, max=2, help="Use only this half of the users, as --seed deals them.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the weights at --out.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Train on four fifths of the users, and print the figures on the rest."""
    from pame.personality import training

    report = training.train(csv, out, seed=seed, masked=mask, overwrite=overwrite, half=half)
    if as_json:
        print(json.dumps(asdict(report)))
    else:
        _print_report(report)


@app.command()
def predict(
    text: Annotated[str, typer.Argument(help="What one person has said.")],
    weights: Annotated[Path | None, typer.Option(help="Weights to use in place of the shipped ones.")] = None,
) -> None:
    """Print the text's type and each letter's probability, as JSON."""
    from pame.personality.indicator import Indicator

    if not text.strip():
        raise UserError("TEXT is empty. Give what the person has said, in quotes.")
    [prediction] = Indicator.load(weights).predict([text])
    if not prediction.known_words:
        log.warning("The indicator knows no word of this text, so the type is only a tie-break.")
    chances = {letter: round(chance, 4) for letter, chance in prediction.probabilities.items()}
    print(
        json.dumps({"type": prediction.type, "probabilities": chances, "known_words": prediction.known_words})
    )


@app.command()
def stability(
    dataset: Dataset, overrides: Overrides = None, config: Configs = None, root: Root = None
) -> None:
    """Print how far each recurring speaker of the training split keeps one type, as JSON Lines."""
    from pame.data_modules.corpora import open_corpus
    from pame.personality.indicator import Indicator
    from pame.personality.stability import stability

    settings = corpus_config(dataset, root, config, overrides)
    corpus, weights = open_corpus(settings.data, media=False), settings.model.indicator
    if not corpus.names_are_people:
        raise UserError(f"{corpus.name} names roles and not people, so no speaker can be followed.")
    for row in stability(corpus.read("train"), Indicator.load(with_home(weights) if weights else None)):
        rounded = {
            key: round(value, 1) if isinstance(value, float) else value for key, value in vars(row).items()
        }
        print(json.dumps(rounded, ensure_ascii=False))


def _print_report(report: "Report") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(
        *("words", "accuracy", *AXES, "confidence", "ECE", "Brier"),
        title=f"{report.held_out_users} held-out users, names {'masked' if report.masked else 'left in'}",
        caption="Balanced accuracy (± standard error) and calibration, x100",
        box=box.SIMPLE,
        collapse_padding=True,
    )
    for row in report.held_out:
        rest = (*row.by_axis.values(), row.confidence, row.calibration_error, row.brier)
        accuracy = f"{row.balanced_accuracy:.1f} ± {row.standard_error:.1f}"
        table.add_row(str(row.words or "all"), accuracy, *(f"{figure:.1f}" for figure in rest))
    Console().print(table)
