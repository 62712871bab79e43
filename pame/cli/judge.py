"""`pame judge`."""

from pathlib import Path
from typing import Annotated

import typer

from pame.cli.model_options import BaseUrl, Bits, ChatModel, Concurrency, KeyEnv, Retries, Timeout
from pame.llm.chat import CONCURRENCY, RETRIES, TIMEOUT

app = typer.Typer()


@app.command()
def judge(
    replies: Annotated[Path, typer.Argument(help="An evaluated run, or a file of replies with contexts.")],
    model: ChatModel,
    other: Annotated[Path | None, typer.Argument(help="A second system, to compare the first with.")] = None,
    base_url: BaseUrl = None,
    key_env: KeyEnv = None,
    bits: Bits = None,
    sample: Annotated[int, typer.Option(min=1, help="Judge at most this many replies.")] = 100,
    max_tokens: Annotated[int, typer.Option(min=1, help="For each answer. Reasoning models need more.")] = 16,
    concurrency: Concurrency = CONCURRENCY,
    timeout: Timeout = TIMEOUT,
    retries: Retries = RETRIES,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures and answers as JSON.")] = False,
) -> None:
    """Have a chat model rate replies' empathy, coherence and fluency, or compare two systems."""
    from pame.evaluation.judge import items, result, table
    from pame.llm.client import connect

    paths = [replies] if other is None else [replies, other]
    matched = items.read_items(paths)
    client = connect(
        model, base_url, key_env, bits=bits, concurrency=concurrency, timeout=timeout, retries=retries
    )
    judged = result.judge(paths, matched, client, sample, max_tokens)
    if as_json:
        print(judged.to_json())
    else:
        table.print_table(judged)
    judged.check_answered()
