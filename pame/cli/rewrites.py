"""`pame rewrites`: example banks, test inputs and evaluation."""

from pathlib import Path
from typing import Annotated

import typer

from pame.cli import model_options as option
from pame.errors import UserError
from pame.llm.chat import CONCURRENCY, TIMEOUT
from pame.rewriting.methods import CHAT_MODEL
from pame.sentence_models import defaults
from pame.sentence_models.acts import FREQUENT, known_act

app = typer.Typer(help="Example banks, test inputs and evaluation for `pame rewrite`.", no_args_is_help=True)

MetricModel = Annotated[str | None, typer.Option(help="A Hub id or folder, or none. Default: the paper's.")]
Copy = Annotated[Path | None, typer.Option(help="Your copy of the data. Without it, that is downloaded.")]


@app.command()
def evaluate(
    files: Annotated[list[Path], typer.Argument(help="JSON Lines, CSV or TSV with source and rewrite.")],
    reference: Annotated[
        str | None, typer.Option(help="The file that the others are tested against. Default: the top row.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the report.")] = Path(
        "checkpoints/rewrites-report"
    ),
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
    scorer: option.Scorer = defaults.SCORER,
    classifier: option.Classifier = defaults.CLASSIFIER,
    threshold: option.Threshold = defaults.ACT_THRESHOLD,
    bertscore_model: MetricModel = None,
    bertscore_layer: Annotated[
        int | None, typer.Option(min=1, help="Default: the model's usual one.")
    ] = None,
    bleurt_model: MetricModel = None,
    perplexity_model: MetricModel = None,
    entailment_model: Annotated[
        str, typer.Option(help="For the meaning kept: a Hub id or folder, or none.")
    ] = defaults.METRIC_ENTAILMENT,
) -> None:
    """Score rewrites: write report.html, tables.md and tables.tex, and print the Markdown."""
    from pame.rewriting.evaluation.evaluate import evaluate_rewrites
    from pame.rewriting.evaluation.ratings import Models

    pretrained = bertscore_model, bertscore_layer, bleurt_model, perplexity_model, entailment_model
    models = Models(scorer, classifier, threshold, *pretrained)
    print(evaluate_rewrites(files, models, reference, out, as_json), end="")


@app.command()
def released(out: Annotated[Path, typer.Argument(help="A folder.")], root: Copy = None) -> None:
    """Write the paper's 1,016 test inputs, and GPT-4's rewrites of them, as JSON Lines."""
    from pame.rewriting.evaluation.inputs import write_released

    print(*write_released(root, out), sep="\n")


@app.command()
def select(
    conversations: Annotated[int, typer.Option(min=1, help="How many.")] = 41,
    by_labels: Annotated[
        bool, typer.Option("--by-labels", help="Use the corpus's labels, and no scorer.")
    ] = False,
    scorer: option.Scorer = defaults.SCORER,
    root: Copy = None,
) -> None:
    """Print the turns of the Empathic Conversations with the lowest mean empathy, as the paper chose them."""
    from pame.rewriting.evaluation.inputs import json_lines, least_empathetic

    print(json_lines(least_empathetic(root, None if by_labels else scorer, conversations)), end="")


@app.command()
def bank(
    out: Annotated[Path, typer.Argument(help="The JSON file to write.")],
    acts: Annotated[str, typer.Option(help="With commas between them.")] = ",".join(FREQUENT),
    high: Annotated[float, typer.Option(min=0, max=1, help="Of the scale, for an empathetic one.")] = 0.75,
    low: Annotated[float, typer.Option(min=0, max=1, help="Of the scale, for a plain one.")] = 0.25,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="The most tries for each example.")] = 5,
    seed: option.Seed = 0,
    model: option.ChatModel = CHAT_MODEL,
    base_url: option.BaseUrl = None,
    key_env: option.KeyEnv = None,
    bits: option.Bits = None,
    prompts: option.PromptFolder = None,
    scorer: option.Scorer = defaults.SCORER,
    classifier: option.Classifier = defaults.CLASSIFIER,
    threshold: option.Threshold = defaults.ACT_THRESHOLD,
    concurrency: option.Concurrency = CONCURRENCY,
    timeout: option.Timeout = TIMEOUT,
) -> None:
    """Have a chat model write a bank of examples, and keep those that the raters pass."""
    chosen = [known_act("--acts", act) for act in acts.split(",") if act.strip()]
    if out.exists():
        raise UserError(f"{out} exists. Move it, or name another file.")
    if low > high:
        raise UserError(f"--low is {low}, and must not be above --high, which is {high}.")
    from pame.llm.client import connect
    from pame.rewriting.bank_building import BankBuilder
    from pame.rewriting.prompting import Prompts
    from pame.sentence_models.trained import ActClassifier, EmpathyScorer

    parts = Prompts(prompts), EmpathyScorer(scorer), ActClassifier(classifier, threshold)
    client = connect(model, base_url, key_env, bits=bits, concurrency=concurrency, timeout=timeout)
    BankBuilder(client, *parts, high, low, seed).build(chosen, rounds).save(out)
    print(out)
