"""`pame score` and `pame report`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from pame.cli.arguments import Split
from pame.evaluation.report.figures import FIGURES
from pame.sentence_models.defaults import REPLY_BERTSCORE, SCORER

app = typer.Typer()

ReplyColumn = Annotated[str | None, typer.Option(help="The column or key of a file's replies.")]
ReferenceColumn = Annotated[str | None, typer.Option(help="That of the references.")]
IdColumn = Annotated[str | None, typer.Option(help="That of the ids.")]
Normalise = Annotated[
    bool,
    typer.Option("--normalise", help="First lower-case all text, detokenise it and write out contractions."),
]


@app.command()
def score(
    file: Annotated[Path, typer.Argument(help="Replies as JSON, Parquet, a table, or text with one a line.")],
    scorer: Annotated[
        str | None, typer.Option(help=f"The empathy scorer, or none. Default: {SCORER}, if it is there.")
    ] = None,
    normalise: Normalise = False,
    reply_column: ReplyColumn = None,
    reference_column: ReferenceColumn = None,
    id_column: IdColumn = None,
) -> None:
    """Print Dist-n, BLEU, ROUGE-L, length and empathy for any system's replies."""
    from pame.evaluation.normalising import normalised
    from pame.evaluation.systems import read_system
    from pame.evaluation.text_figures import score

    replies = read_system(file, _given(reply=reply_column, reference=reference_column, id=id_column))
    if normalise:
        replies = normalised(replies)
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
        list[str],
        typer.Argument(
            help="Each an evaluated run, a folder of seed-N runs, a baseline or a replies file. "
            "NAME=PATH names its row."
        ),
    ],
    split: Split = "test",
    reference: Annotated[
        str | None, typer.Option(help="The run that the others are tested against. Default: the first.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the three files.")] = Path("checkpoints/report"),
    columns: Annotated[
        str | None,
        typer.Option(help=f"The figures to show, in order and parted by commas, from: {', '.join(FIGURES)}."),
    ] = None,
    compact: Annotated[
        bool, typer.Option("--compact", help="For a paper: mean ± sd, no intervals, and the best in bold.")
    ] = False,
    cited: Annotated[
        Path | None, typer.Option(help="A table of published figures: system, source and a column for each.")
    ] = None,
    human: Annotated[bool, typer.Option("--human", help="Add the references as a row.")] = False,
    normalise: Normalise = False,
    reply_column: ReplyColumn = None,
    reference_column: ReferenceColumn = None,
    id_column: IdColumn = None,
    scorer: Annotated[str, typer.Option(help="The empathy scorer, for that column.")] = SCORER,
    bertscore_model: Annotated[
        str, typer.Option(help="A Hub id or folder, for that column.")
    ] = REPLY_BERTSCORE,
    bertscore_layer: Annotated[
        int | None, typer.Option(min=1, help="Default: the model's usual one.")
    ] = None,
) -> None:
    """Compare runs: write report.html, tables.md and tables.tex, and print the Markdown."""
    from pame.evaluation.report.ratings import Raters
    from pame.evaluation.report.write import Options, write_report

    file_columns = _given(reply=reply_column, reference=reference_column, id=id_column)
    raters = Raters(scorer, bertscore_model, bertscore_layer)
    options = Options(split, reference, columns, compact, cited, human, normalise, file_columns, raters)
    markdown, encoding = write_report(runs, options, out), sys.stdout.encoding or "utf-8"
    print(markdown.encode(encoding, "replace").decode(encoding), end="")  # a pipe on Windows has no arrows


def _given(**columns: str | None) -> dict[str, str]:
    return {field: column for field, column in columns.items() if column}
