"""The tutorials run, and the other examples name commands, options, settings and targets that exist."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from string import Template

import pytest
import typer

from pame.cli.main import app
from pame.config import merge, named_configs, override_layers
from support.families import WIDE, save_encoder, save_family
from support.files import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIALS = {
    "tutorial.md": ["checkpoints/report/tables.tex", "checkpoints/report/report.html"],
    "tutorial-own-corpus.md": ["checkpoints/calls/test/metrics.json", "calls-model/Modelfile"],
}
COMMAND = re.compile(r"^(?:.*<<'END'\n(?s:.*?)\nEND|(?:.*\\\n)*.+)$", re.MULTILINE)


def commands(text):
    blocks = re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [command.replace("\\\n", "") for block in blocks for command in COMMAND.findall(block)]


def on_a_laptop(tutorial):
    return commands((ROOT / "docs" / tutorial).read_text().partition("The same at full size")[0])


@pytest.mark.parametrize("tutorial", TUTORIALS)
def test_a_tutorial_runs_on_a_tiny_base(pame, tutorial, tmp_path):
    base, encoder = save_family(tmp_path / "base", **WIDE), save_encoder(tmp_path / "encoder", positions=512)
    tiny = [f"model.base={base}", "trainer.max_steps=2", "decode.max_steps=2"]
    for command in on_a_laptop(tutorial):
        program, *words = shlex.split(command.partition("\n")[0].replace("make demo", "pame demo"), True)
        if program == "pame":
            words += [f"model.emotion_encoder={encoder}", "trainer.limit_train_batches=2"] * ("demo" in words)
            pame(*words, *(tiny if words[0] in ("demo", "finetune", "baseline") else []))
        elif program not in ("make", "."):
            subprocess.run(["bash", "-ec", command], check=True)
    assert all(Path(result).stat().st_size for result in TUTORIALS[tutorial])


@pytest.mark.slow
@pytest.mark.parametrize("tutorial", TUTORIALS)
def test_a_tutorial_runs_as_typed(tutorial, tmp_path):
    """In a shell that has no `pame` until the tutorial provides it."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    shell = {**os.environ, "PATH": os.defpath, "VENV": ".venv"}
    subprocess.run(["bash", "-ec", "\n".join(on_a_laptop(tutorial))], cwd=tmp_path, env=shell, check=True)
    assert all((tmp_path / result).stat().st_size for result in TUTORIALS[tutorial])


def check_settings(configs, overrides):
    assert {name for name in configs if not name.endswith(".yaml")} <= set(named_configs())
    merge(override_layers(overrides))


def check_pame(words):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    given = command.make_context("pame", words).params
    check_settings(given.get("config") or (), given.get("overrides") or ())


def check_make(words):
    makefile, given = (ROOT / "Makefile").read_text(), dict(word.split("=", 1) for word in words[1:])
    assert re.search(f"^{words[0]}:", makefile, re.MULTILINE)
    assert all(re.search(rf"[( ,]{name}[),]", makefile) for name in given)
    if words[0] != "test":
        check_settings(given.get("CONFIG", "").split(), given.get("ARGS", "").split())


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page.read_text())], ids=lambda p: p.name)
def test_every_example_is_understood(page):
    variables = {}
    for command in commands(page.read_text()):
        line = Template(command.partition("\n")[0]).safe_substitute(variables)
        if line.startswith(("pame ", "make ")):
            program, *words = shlex.split(line.partition(" > ")[0], comments=True)
            (check_pame if program == "pame" else check_make)(words)
        variables |= dict(re.findall(r'^(\w+)="(.*)"$', line))
