"""The commands that answer dialogues: `pame generate`, `pame label`, `pame chat` and `pame serve`."""

import json
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pame.cli.arguments import Model, Overrides
from pame.cli.model_options import Cache, RewriterOptions, with_rewriter_options
from pame.errors import UserError, needing_extra
from pame.frontends.caution import FIXED

if TYPE_CHECKING:
    from pame.inference.responder import Responder
    from pame.rewriting.rewrite import Rewrite

log = logging.getLogger(__name__)
app = typer.Typer()

Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda:1. Default: a GPU if there is one.")]
OptionalModel = Annotated[
    str | None,
    typer.Argument(
        help="A run, a model/ folder or a Hub id. Default: the newest finished run in checkpoints/."
    ),
]
NONE_GIVEN = RewriterOptions()


@app.command()
@with_rewriter_options
def generate(
    run: Model,
    file: Annotated[Path, typer.Argument(help="Dialogues as JSON, Parquet, CSV or TSV.")],
    overrides: Overrides = None,
    rewrite: Annotated[
        bool, typer.Option("--rewrite", help="Pass each reply through the guarded rewriter.")
    ] = False,
    rewriting: RewriterOptions = NONE_GIVEN,
    cache: Cache = True,
) -> None:
    """Answer the last turn of each dialogue in FILE, as JSON Lines."""
    if not rewrite and (rewriting != NONE_GIVEN or not cache):
        raise UserError("These options are for rewriting. Add --rewrite, or leave them out.")
    from pame.inference.generate import generate
    from pame.inference.reply import reply_row
    from pame.rewriting.batch import check_answered, with_rewrite
    from pame.runs.saved_model import locate

    rewriter = rewriting.rewriter(cache).load_guarded() if rewrite else None

    def print_batches() -> Iterator["Rewrite"]:
        """Yields the rewrites of the replies that have words, once they are printed."""
        for batch in generate(locate(run), file, overrides or ()):
            written = [reply.text for _, reply in batch if not reply.crisis]
            rewrites = rewriter.rewrite_many(written, guard=True) if rewriter else []
            unprinted = iter(rewrites)
            for dialogue, reply in batch:
                row = reply_row(dialogue.id, reply) | {"crisis": reply.crisis}
                if reply.crisis:
                    log.warning("Dialogue %s: %s", dialogue.id, FIXED)
                if rewriter:
                    row = with_rewrite(row, None if reply.crisis else next(unprinted))
                print(json.dumps(row, ensure_ascii=False), flush=True)
            yield from (result for result in rewrites if result.source.strip())

    check_answered(print_batches())


@app.command()
def label(
    run: Model,
    file: Annotated[Path, typer.Argument(help="Dialogues, in any layout that `generate` reads.")],
    overrides: Overrides = None,
) -> None:
    """Name the emotion and the type of every turn in FILE, with probabilities, as JSON Lines."""
    from pame.inference.generate import label
    from pame.runs.saved_model import locate

    for batch in label(locate(run), file, overrides or ()):
        print(*(json.dumps(vars(one), ensure_ascii=False) for one in batch), sep="\n", flush=True)


@app.command()
def chat(run: OptionalModel = None, overrides: Overrides = None, device: Device = None) -> None:
    """Talk to a model in the terminal."""
    from pame.frontends.chat import Chat

    Chat(_responder(run, overrides, device)).run()


@app.command()
@with_rewriter_options
def serve(
    run: OptionalModel = None,
    overrides: Overrides = None,
    host: Annotated[
        str, typer.Option(help="0.0.0.0 lets other machines in. The page has no login.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 7860,
    api_key: Annotated[
        str | None,
        typer.Option(envvar="PAME_API_KEY", help="The endpoint's key. Off loopback, it needs one."),
    ] = None,
    name: Annotated[str, typer.Option(help="The model's name at the endpoint.")] = "pame",
    page: Annotated[bool, typer.Option(help="--no-page serves the endpoint alone.")] = True,
    device: Device = None,
    rewriting: RewriterOptions = NONE_GIVEN,
) -> None:
    """Serve a model as a page for the browser, and an OpenAI-compatible endpoint. Prints the address."""
    if api_key is not None and not re.fullmatch("[!-~]+", api_key := api_key.strip()):
        raise UserError("The key in --api-key or PAME_API_KEY must be ASCII, without spaces, and not empty.")
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    with needing_extra("web"):
        from pame.frontends.endpoint.access import OFF, Access, is_loopback
        from pame.frontends.web import server

    def announce(address: str) -> None:
        print(address, flush=True)
        log.info("%s", OFF if access.is_off else f"The endpoint is {address}/v1, with the model '{name}'.")
        log.info("Ctrl-C stops the server.")

    rewriter = rewriting.rewriter(cache=False, retries=0) if page else None  # a visitor can click again
    with server.listen(host, port) as listener:
        access = Access(api_key, is_loopback(listener.getsockname()[0]))
        if access.is_off and not page:
            raise UserError(OFF)
        responder = _responder(run, overrides, device)
        if page and not access.on_loopback:
            warning = "everyone who can reach %s can use the model through the page. There is no login."
            log.warning(f"Warning: {warning} --no-page leaves only the endpoint.", host)
        server.serve(responder, rewriter, name, access, listener, announce)


def _responder(run: str | None, overrides: list[str] | None, device: str | None) -> "Responder":
    from pame.inference.responder import Responder
    from pame.runs.run import newest_run

    settings = overrides or []
    if run is not None and "=" in run and not Path(run).exists():
        settings = [run, *settings]
        run = None
    if run is None:
        run = str(newest_run(Path("checkpoints")))
        log.info("Answering with %s, the newest finished run.", run)
    return Responder.load(run, *settings, device=device)
