"""The commands that answer dialogues: `pame generate`, `pame chat` and `pame serve`."""

import json
import logging
import os
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer

from pame.cli import model_options as option
from pame.cli.arguments import Model, Overrides
from pame.errors import UserError, needing_extra
from pame.rewriting.methods import CHAT_MODEL
from pame.sentence_models import defaults

log = logging.getLogger(__name__)
app = typer.Typer()

Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda:1. Default: a GPU if there is one.")]


@app.command()
def generate(
    run: Model,
    file: Annotated[Path, typer.Argument(help="Dialogues as JSON Lines, CSV or TSV.")],
    overrides: Overrides = None,
    rewrite: Annotated[
        bool, typer.Option("--rewrite", help="Pass each reply through the guarded rewriter.")
    ] = False,
    rewrite_model: option.RewritingModel = CHAT_MODEL,
    method: option.MethodName = None,
    base_url: option.BaseUrl = None,
    key_env: option.KeyEnv = None,
    scorer: option.Scorer = defaults.SCORER,
    classifier: option.Classifier = defaults.CLASSIFIER,
    meaning_model: option.MeaningModel = defaults.MEANING_MODEL,
    name_model: option.NameModel = defaults.NAME_MODEL,
    cache: option.Cache = True,
) -> None:
    """Answer the last turn of each dialogue in FILE, as JSON Lines."""
    from pame.inference.generate import generate
    from pame.rewriting.batch import check_answered, with_rewrite
    from pame.rewriting.rewriter import Rewriter
    from pame.runs.saved_model import locate

    rewriter = Rewriter(
        rewrite_model,
        method,
        base_url=base_url,
        key_env=key_env,
        scorer=scorer,
        classifier=classifier,
        meaning_model=meaning_model,
        name_model=name_model,
        cache=cache,
    )
    if rewrite:
        rewriter._load_for_guard()
    elif rewriter != Rewriter():
        raise UserError("These options are for rewriting. Add --rewrite, or leave them out.")
    replies = generate(locate(run), file, overrides or ())
    rows = [reply.to_json(reply.branch.dialogue.id) for reply in replies]
    rewrites = rewriter.rewrite_many([reply.text for reply in replies], guard=True) if rewrite else []
    for row in map(with_rewrite, rows, rewrites) if rewrite else rows:
        print(json.dumps(row, ensure_ascii=False))
    if worded := [own for own in rewrites if own.source.strip()]:
        check_answered(worded)


@app.command()
def chat(run: Model, overrides: Overrides = None, device: Device = None) -> None:
    """Talk to a model in the terminal."""
    from pame.frontends.chat import Chat
    from pame.inference.responder import Responder

    Chat(Responder.load(run, *overrides or (), device=device)).run()


@app.command()
def serve(
    run: Model,
    overrides: Overrides = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in, with no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 7860,
    device: Device = None,
    rewrite_model: option.RewritingModel = CHAT_MODEL,
    method: option.MethodName = None,
    base_url: option.BaseUrl = None,
    key_env: option.KeyEnv = None,
    scorer: option.Scorer = defaults.SCORER,
    classifier: option.Classifier = defaults.CLASSIFIER,
    meaning_model: option.MeaningModel = defaults.MEANING_MODEL,
    name_model: option.NameModel = defaults.NAME_MODEL,
) -> None:
    """Talk to a model in the browser. Prints the page's address."""
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    with needing_extra("web"):
        from pame.frontends.web import server
    from pame.inference.responder import Responder
    from pame.rewriting.rewriter import Rewriter

    rewriter = Rewriter(
        rewrite_model,
        method,
        base_url=base_url,
        key_env=key_env,
        scorer=scorer,
        classifier=classifier,
        meaning_model=meaning_model,
        name_model=name_model,
        cache=False,
    )
    with server.listen(host, port) as listener:
        responder = Responder.load(run, *overrides or (), device=device)
        if not ip_address(listener.getsockname()[0]).is_loopback:
            log.warning("Warning: everyone who can reach %s can use the model. There is no login.", host)
        log.info("Ctrl-C stops the server.")
        server.serve(responder, rewriter, listener, lambda address: print(address, flush=True))
