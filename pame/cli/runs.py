"""The commands that train and use a model."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pame.cli.arguments import (
    Configs,
    Dataset,
    DryRun,
    Overrides,
    Root,
    Slurm,
    Split,
    corpus_layers,
    print_once,
    refuse_job_settings,
)
from pame.config import file_layers, given_layers, merge

app = typer.Typer()

RunFolder = Annotated[Path, typer.Argument(help="A run's folder, such as checkpoints/meld.")]


@app.command()
def pretrain(
    overrides: Overrides = None, config: Configs = None, slurm: Slurm = False, dry_run: DryRun = False
) -> None:
    """Train on EmpatheticDialogues, starting from model.base. Prints the run's folder."""
    _train(("pretrain", None, config or [], overrides or []), slurm, dry_run)


@app.command()
def finetune(
    dataset: Dataset,
    overrides: Overrides = None,
    config: Configs = None,
    slurm: Slurm = False,
    dry_run: DryRun = False,
) -> None:
    """Train on DATASET, starting from the pretrained run. Prints the run's folder."""
    _train(("finetune", dataset, config or [], overrides or []), slurm, dry_run)


def _train(command: tuple[str, str | None, list[str], list[str]], slurm: bool, dry_run: bool) -> None:
    if slurm:
        from pame.training.jobs import job_script, submit

        print(job_script(*command) if dry_run else submit(*command))
        return
    refuse_job_settings(command[3], dry_run)
    from pame.runs.settings import require_parent

    stage, dataset, configs, overrides = command
    require_parent(merge([*file_layers(stage), *given_layers(configs, overrides, stage)]))
    from pame.training.stages import finetune, pretrain

    train = partial(pretrain, None) if dataset is None else partial(finetune, dataset)
    print_once(train(*overrides, configs=configs))


@app.command()
def prepare(dataset: Dataset, overrides: Overrides = None, config: Configs = None, root: Root = None) -> None:
    """Download all that training on DATASET needs, for a machine that will have no internet."""
    from pame.runs.settings import features_config
    from pame.training.prepare import prepare

    prepare(replace(features_config(corpus_layers(dataset, root, config, overrides)), init_from=None))


@app.command()
def features(
    dataset: Dataset, overrides: Overrides = None, config: Configs = None, root: Root = None
) -> None:
    """Encode the pictures and sound of DATASET into the feature store. Training does so when it has to."""
    from pame.data_modules.streams import extract_corpus
    from pame.runs.settings import features_config

    settings = features_config(corpus_layers(dataset, root, config, overrides))
    print(json.dumps(extract_corpus(settings), indent=2))


@app.command()
def evaluate(
    run: RunFolder,
    overrides: Overrides = None,
    split: Split = "test",
    shuffle: Annotated[
        str | None, typer.Option(help="As a control, shuffle personality, emotion or a stream by name.")
    ] = None,
    steering: Annotated[
        bool, typer.Option("--steering", help="Instead, measure how often each control is obeyed.")
    ] = False,
    contexts: Annotated[int, typer.Option(min=1, help="How many --steering asks each control for.")] = 100,
) -> None:
    """Score a run, and write metrics.json and replies.jsonl into RUN/SPLIT."""
    from pame.evaluation.evaluate import evaluate

    figures = evaluate(
        run, *overrides or (), split=split, shuffle=shuffle, steering=steering, contexts=contexts
    )
    print_once(json.dumps(figures, indent=2))


@app.command()
def baseline(
    dataset: Dataset,
    overrides: Overrides = None,
    config: Configs = None,
    split: Split = "test",
    out: Annotated[Path | None, typer.Option(help="Also write OUT/SPLIT, for `pame report`.")] = None,
    finetune: Annotated[
        bool, typer.Option("--finetune", help="First fine-tune GPT-2 the usual way, on padded rows.")
    ] = False,
    replies: Annotated[
        bool, typer.Option("--replies", help="With -c chat and --out: also store the base's own replies.")
    ] = False,
) -> None:
    """Score the untuned base model and the majority class as `evaluate` scores a run."""
    settings = merge([*file_layers("finetune"), *corpus_layers(dataset, None, config, overrides)])
    from pame.benchmark.baseline import baseline

    print(json.dumps(baseline(settings, split, out, finetune, replies), indent=2))


@app.command()
def demo(
    overrides: Overrides = None,
    config: Configs = None,
    folder: Annotated[Path, typer.Option("--dir", help="Where the run goes.")] = Path("checkpoints/demo"),
) -> None:
    """Train a 3B model on a bundled corpus, and show a conversation. `-c tiny` is a quick check."""
    from pame.training.demo import demo

    for line in demo(folder, config or (), overrides or ()):
        print(line, flush=True)
