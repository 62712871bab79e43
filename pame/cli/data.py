"""`pame data`: look at a corpus as PAME reads it."""

import json
import sys
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.table import Column, Table

from pame.cli.arguments import Configs, Dataset, Overrides, Root, Split, corpus_config
from pame.data_modules.check import check_corpus
from pame.data_modules.corpora import open_corpus
from pame.data_modules.corpus import Counts
from pame.data_modules.empathetic_dialogues import EmpatheticDialogues
from pame.data_modules.meld import Meld, download_video
from pame.errors import UserError
from pame.io.cache import cache_folder
from pame.io.dialogues import dialogue_to_json
from pame.io.messages import to_messages

app = typer.Typer(help="Download, check and export corpora.", no_args_is_help=True)


@app.command()
def check(
    dataset: Dataset,
    overrides: Overrides = None,
    root: Root = None,
    config: Configs = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Count every split, open its media and list its problems. Fails if a split cannot be read."""
    settings = corpus_config(dataset, root, config, overrides)
    report = check_corpus(open_corpus(settings.data, media=settings.reads_media), settings)
    if as_json:
        typer.echo(json.dumps(report.to_json()))
    elif report.splits:
        names = [*dict.fromkeys(name for streams in report.streams.values() for name in streams)]
        table = Table("split", *(Column(name, justify="right") for name in (*Counts._fields, *names)))
        for split, counts in report.splits.items():
            streams = (report.streams[split].get(name, 0) for name in names)
            table.add_row(split, *(f"{count:,}" for count in (*counts, *streams)))
        Console().print(table)
    for problem in report.problems:
        typer.echo(f"Problem: {problem}", err=True)
    if not report.readable:
        raise typer.Exit(1)


@app.command()
def export(
    dataset: Dataset,
    split: Split,
    overrides: Overrides = None,
    root: Root = None,
    config: Configs = None,
    layout: Annotated[
        Literal["turns", "messages"],
        typer.Option(help="PAME's own, or `role` and `content` as chat models take."),
    ] = "turns",
) -> None:
    """Print a split's dialogues as read, as JSON Lines in UTF-8."""
    corpus = open_corpus(settings := corpus_config(dataset, root, config, overrides).data)
    dialogues = corpus.read(split)
    if layout == "messages" and not all(map(corpus.replier, dialogues)):
        raise UserError(f"In {corpus.name} anyone replies. Name the assistant with data.replies_by=SPEAKER.")
    if settings.replies_by:
        corpus.require_replier(dialogues)
    for dialogue in dialogues:
        fields, party = dialogue_to_json(dialogue), corpus.replier(dialogue)
        line = json.dumps(
            to_messages(fields, party) if party and layout == "messages" else fields, ensure_ascii=False
        )
        sys.stdout.buffer.write(f"{line}\n".encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()  # here, where typer ends quietly if the pipe has closed


@app.command()
def download(
    dataset: Annotated[str, typer.Argument(help="meld or empatheticdialogues.")],
    video: Annotated[
        bool, typer.Option("--video", help="Also MELD's clips: 11 GB, and 22 GB to unpack.")
    ] = False,
    url: Annotated[str | None, typer.Option(help="A mirror of MELD.Raw.tar.gz.")] = None,
) -> None:
    """Fetch a public corpus into the cache, and print its folder. A broken download continues."""
    corpus = open_corpus(corpus_config(dataset, None, None, None).data)
    if not isinstance(corpus, Meld | EmpatheticDialogues):
        raise UserError(f"{dataset} is on this machine already. Only meld and empatheticdialogues download.")
    if video or url:
        if not isinstance(corpus, Meld):
            raise UserError(f"{dataset} has no video. Leave out --video.")
        download_video(url)
    corpus.read("valid")
    print(cache_folder(corpus.name))
