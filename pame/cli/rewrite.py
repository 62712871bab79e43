"""`pame rewrite`."""

import json
import logging
from dataclasses import fields
from pathlib import Path
from typing import Annotated

import typer

from pame.cli import model_options as option
from pame.errors import UserError
from pame.llm.chat import CONCURRENCY, RETRIES, TIMEOUT
from pame.rewriting import methods
from pame.sentence_models import defaults

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def rewrite(
    context: typer.Context,
    text: Annotated[str | None, typer.Argument(help="A sentence, in quotes.", show_default=False)] = None,
    file: Annotated[
        Path | None, typer.Option("--input", help="Or many: one a line, CSV, TSV or JSON Lines.")
    ] = None,
    column: Annotated[str | None, typer.Option(help="The one in --input that has the sentences.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print TEXT's whole row, as --input does.")] = False,
    method: option.MethodName = None,
    act: Annotated[
        str | None, typer.Option(help="The dialog act, such as qy or apology, in the classifier's place.")
    ] = None,
    model: option.ChatModel = methods.CHAT_MODEL,
    base_url: option.BaseUrl = None,
    key_env: option.KeyEnv = None,
    bits: option.Bits = None,
    max_tokens: option.MaxTokens = None,
    bank: Annotated[Path | None, typer.Option(help="Examples of your own, as JSON.")] = None,
    prompts: option.PromptFolder = None,
    guard: Annotated[
        bool | None,
        typer.Option(
            help="Keep the best of several that holds the meaning, or the source. Default: on, unless a "
            "--method is named."
        ),
    ] = None,
    candidates: Annotated[int, typer.Option(help="How many the guard chooses from.")] = methods.CANDIDATES,
    least_similarity: Annotated[
        float, typer.Option(min=-1, max=1, help="The cosine with the source that the guard asks for.")
    ] = methods.LEAST_SIMILARITY,
    seed: option.Seed = 0,
    scorer: option.Scorer = defaults.SCORER,
    classifier: option.Classifier = defaults.CLASSIFIER,
    threshold: option.Threshold = defaults.ACT_THRESHOLD,
    meaning_model: option.MeaningModel = defaults.MEANING_MODEL,
    name_model: option.NameModel = defaults.NAME_MODEL,
    entailment_model: option.EntailmentModel = defaults.GUARD_ENTAILMENT,
    concurrency: option.Concurrency = CONCURRENCY,
    timeout: option.Timeout = TIMEOUT,
    retries: option.Retries = RETRIES,
    cache: option.Cache = True,
) -> None:
    """Rewrite a sentence, or a file of them, to be more empathetic."""
    from pame.rewriting.batch import as_row, check_answered
    from pame.rewriting.rewriter import Rewriter
    from pame.rewriting.sources import Source, read_sources
    from pame.sentence_models.acts import known_act

    if (text is None) == (file is None):
        raise UserError(
            'Give either a sentence in quotes, as in pame rewrite "It is late.", or --input FILE.'
        )
    if text and Path(text[:200]).suffix.lower() in (".txt", ".csv", ".tsv", ".jsonl") and " " not in text:
        raise UserError(f"{text[:200]} looks like a file. Give it as --input FILE.")
    for_guard = (candidates, least_similarity, seed) != (methods.CANDIDATES, methods.LEAST_SIMILARITY, 0)
    if for_guard and not (method is None if guard is None else guard):
        raise UserError("--candidates, --least-similarity and --seed are for the guard. Add --guard.")
    if act is not None:
        act = known_act("--act", act)
        if method and not methods.known_method(method).by_act:
            raise UserError(f"--act has no effect on {method}. Choose a method that starts with da-.")
    options = dict(context.params)
    options["act_threshold"] = threshold  # the others have the names of Rewriter's fields
    rewriter = Rewriter(**{field.name: options[field.name] for field in fields(Rewriter)})
    if file is not None:
        sources = read_sources(file, column)
        rewrites = rewriter.rewrite_many(
            [s.text for s in sources], [s.act or act for s in sources], guard=guard
        )
        for source, result in zip(sources, rewrites, strict=True):
            print(json.dumps(as_row(source, result)))
        check_answered(rewrites)
        return
    result = rewriter.rewrite(text or "", act, guard=guard)
    if as_json or result.rewrite is not None:
        print(json.dumps(as_row(Source("", result.source), result)) if as_json else result.rewrite)
    if result.rewrite is None:
        raise UserError(str(result.reason))
    if result.reason:
        log.warning("%s: %s", "Left as it was" if result.status == "kept" else "Cut off", result.reason)
    for rejected in result.rejected:
        log.warning("Rejected, as it %s: %s", " and ".join(rejected.faults), rejected.draft)
