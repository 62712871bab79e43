"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from pame.config import Config, Layer, given_layers, merge

Dataset = Annotated[
    str,
    typer.Argument(help="meld, iemocap, empatheticdialogues, sample, or your own corpus's folder or file."),
]
Root = Annotated[Path | None, typer.Option(help="Your copy of a public corpus. The same as data.root=PATH.")]
Configs = Annotated[
    list[str] | None,
    typer.Option(
        "--config", "-c", metavar="NAME|FILE", help="cpu, paper, tiny, an ablation, or a YAML file."
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as seed=1.", show_default=False),
]
Split = Annotated[str, typer.Option(help="train, valid or test.")]


def corpus_layers(
    dataset: str, root: Path | None, configs: list[str] | None, overrides: list[str] | None
) -> list[Layer]:
    """The arguments of a command that takes a corpus and no run, read as fine-tuning reads them."""
    data = {"name": dataset} | ({"root": str(root)} if root else {})
    return [*given_layers(configs or (), overrides or (), "finetune"), ("DATASET", {"data": data})]


def corpus_config(
    dataset: str, root: Path | None, configs: list[str] | None, overrides: list[str] | None
) -> Config:
    return merge(corpus_layers(dataset, root, configs, overrides))
