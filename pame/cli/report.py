"""`pame score` and `pame report`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pame.cli.arguments import Split
from pame.sentence_models.defaults import SCORER

app = typer.Typer()


@app.command()
def score(
    file: Annotated[Path, typer.Argument(help="Replies as JSON, Parquet, a table, or text with one a line.")],
    scorer: Annotated[
        str | None, typer.Option(help=f"The empathy scorer, or none. Default: {SCORER}, if it is there.")
    ] = None,
    reply_column: Annotated[str | None, typer.Option(help="The column or key of the replies.")] = None,
    reference_column: Annotated[str | None, typer.Option(help="That of the references.")] = None,
    id_column: Annotated[str | None, typer.Option(help="That of the ids.")] = None,
) -> None:
    """Print Dist-n, BLEU, length and empathy for any system's replies."""
    from pame.evaluation.systems import read_system
    from pame.evaluation.text_figures import score

    names = {"reply": reply_column, "reference": reference_column, "id": id_column}
    replies = read_system(file, names={key: name for key, name in names.items() if name})
    if scorer is None:
        scorer = SCORER if Path(SCORER, "model").is_dir() else "none"
    figures = score(replies) | {"empathy": None, "empathy_scorer": None}
    if scorer.lower() != "none":
        from pame.sentence_models.trained import EmpathyScorer

        scores = EmpathyScorer(scorer).scores([reply.text for reply in replies])
        figures |= {"empathy": sum(scores) / len(scores), "empathy_scorer": scorer}
    print(json.dumps(figures, indent=2))


@app.command()
def report(
    runs: Annotated[
        list[Path],
        typer.Argument(help="Each an evaluated run, a folder of seed-N runs, a baseline or a replies file."),
    ],
    split: Split = "test",
    reference: Annotated[
        Path | None, typer.Option(help="The run that the others are tested against. Default: the first.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the three files.")] = Path("checkpoints/report"),
) -> None:
    """Compare runs: write report.html, tables.md and tables.tex, and print the Markdown."""
    from pame.evaluation.report.write import write_report

    print(write_report(runs, split, reference, out), end="")
