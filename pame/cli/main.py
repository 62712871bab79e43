"""The `pame` command."""

import logging
import os
import sys
from contextlib import suppress

import typer

from pame.cli import (
    ablate,
    answer,
    bench,
    data,
    doctor,
    export,
    judge,
    labellers,
    personality,
    raters,
    report,
    rewrite,
    rewrites,
    runs,
    safety,
    survey,
)
from pame.errors import UserError, explained
from pame.io.atomic import writing

app = typer.Typer(
    help="Personality-aware multimodal empathetic response generation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(runs.app)
app.add_typer(answer.app)
app.add_typer(export.app)
app.add_typer(rewrite.app)
app.add_typer(ablate.app)
app.add_typer(bench.app)
app.add_typer(report.app)
app.add_typer(judge.app)
app.add_typer(doctor.app)
app.add_typer(data.app, name="data")
app.add_typer(rewrites.app, name="rewrites")
app.add_typer(raters.empathy, name="empathy")
app.add_typer(raters.acts, name="acts")
app.add_typer(survey.app, name="survey")
app.add_typer(personality.app, name="personality")
app.add_typer(labellers.app, name="labellers")
app.add_typer(safety.app, name="safety")


def main() -> None:
    # Huge pages spare a CPU the page faults of each step's large tensors.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    log = logging.getLogger("pame")
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        try:
            app()
        finally:
            _flush_output()
    except (UserError, OSError) as error:
        sys.exit(f"Error: {explained(error)}")
    finally:
        log.removeHandler(handler)


def _flush_output() -> None:
    """Left to Python's exit, a failure would be a traceback."""
    try:
        with writing("standard output"):
            print(end="", flush=True)
    except OSError:
        with suppress(OSError):
            sys.stdout.close()  # or Python would try again
        raise
