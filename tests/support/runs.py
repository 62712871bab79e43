"""Reading and comparing run folders, and breaking into a run."""

import csv
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from pame.training.stepping import SteppingModule

WITHOUT_DROPOUT = ["model.dropout=0", "model.picture_dropout=0", "trainer.precision=32-true"]


def weights(run):
    return torch.load(Path(run, "last.ckpt"), weights_only=True)["state_dict"]


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def record(run):
    return json.loads(Path(run, "run.json").read_text())


def rows(run):
    return list(csv.DictReader(Path(run, "metrics.csv").read_text().splitlines()))


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def before_step(monkeypatch, step, action):
    original = SteppingModule.training_step

    def training_step(module, batch):
        if module.global_step == step:
            action(module)
        return original(module, batch)

    monkeypatch.setattr(SteppingModule, "training_step", training_step)


def crash(_):
    raise OSError("power cut")


def distance(first, second):
    assert first.keys() == second.keys()
    return max((first[key] - second[key]).abs().max().item() for key in first if first[key].numel())


def assert_identical(run, unbroken):
    assert same(weights(run), weights(unbroken))
    assert same(*(load_file(Path(folder, "model/model.safetensors")) for folder in (run, unbroken)))
    assert rows(run) == rows(unbroken)
    for key in ("finished", "steps", "best_step", "valid_loss"):
        assert record(run)[key] == record(unbroken)[key]


def assert_same_metrics(ours, theirs):
    """Rows of two metrics.csv, up to rounding."""
    for pair in zip(ours, theirs, strict=True):
        numbers = [{key: float(value) for key, value in row.items() if value} for row in pair]
        assert numbers[0] == pytest.approx(numbers[1], rel=1e-4)


def last_step(run):
    """The latest in metrics.csv, while it is being written."""
    path = Path(run, "metrics.csv")
    lines = path.read_text().split("\n")[1:-1] if path.exists() else []
    return int(lines[-1].split(",")[0]) if lines else 0


def saved_step(run):
    return torch.load(Path(run, "last.ckpt"), weights_only=True)["global_step"]
