"""The precision that a base answers in, and the warning that it will not fit."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from pame import Responder
from pame.errors import UserError
from pame.inference import loading
from pame.llm.chat import Request
from pame.llm.client import connect
from pame.model.backbones import base
from pame.model.backbones import loading as backbone_loading
from pame.runs.saved_model import save_bundle
from pame.weights import memory
from support.families import WIDE, chat_bundle, save_family, stock_model

BF16, FP32 = torch.bfloat16, torch.float32


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("llama"), num_hidden_layers=6, head_dim=16, **WIDE)


@pytest.fixture(scope="module")
def model(llama, tmp_path_factory):
    save_bundle(chat_bundle(llama, lora_rank=2), folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.mark.parametrize(
    ("is_large", "is_fast", "told", "expected"),
    [
        (True, True, None, BF16),
        (True, False, None, FP32),
        (False, True, None, FP32),
        (True, True, "32-true", FP32),
        (False, False, "bf16-mixed", BF16),
    ],
)
def test_a_base_is_held_as_told_or_else_by_its_size_and_the_processor(
    model, monkeypatch, is_large, is_fast, told, expected
):
    monkeypatch.setattr(base, "LARGE", 1 if is_large else 1e9)
    monkeypatch.setattr(loading, "has_fast_bf16", lambda: is_fast)
    responder = Responder.load(model, *[f"trainer.precision={told}"] * bool(told))
    assert responder._engine.network.generator.input_embeddings.weight.dtype == expected
    assert responder.reply([{"speaker": "Ana", "text": "red cat"}], max_steps=2).completion_tokens


def test_a_precision_that_would_not_be_used_is_refused(model, llama, tmp_path):
    with pytest.raises(UserError, match="32-true or bf16-mixed"):
        Responder.load(model, "trainer.precision=16-mixed")
    save_bundle(chat_bundle(llama), tmp_path)
    with pytest.raises(UserError, match="trained whole"):
        Responder.load(tmp_path, "trainer.precision=bf16-mixed")


@pytest.mark.parametrize(("is_fast", "expected"), [(True, "bf16-mixed"), (False, "32-true")])
def test_an_evaluation_records_the_precision_of_its_base(pame, corpus, llama, monkeypatch, is_fast, expected):
    monkeypatch.setattr(base, "LARGE", 1)
    monkeypatch.setattr(loading, "has_fast_bf16", lambda: is_fast)
    settings = [f"model.base={llama}", "init_from=null", "run.dir=run", "trainer.max_steps=1"]
    pame("finetune", corpus, "-c", "chat", *settings, "decode.max_steps=1", "trainer.limit_val_batches=0")
    pame("evaluate", "run")
    assert json.loads(Path("run/test/origin.json").read_text())["settings"]["trainer.precision"] == expected
    assert json.loads(Path("run/test/settings.json").read_text())["trainer"]["precision"] == expected
    assert json.loads(Path("run/model/model.json").read_text())["habits"]["phrasing"] == "instructions"


@pytest.mark.parametrize(
    ("bytes_a_weight", "settings", "cures"),
    [
        (4, [], None),
        (3.9, [], ["trainer.precision=bf16-mixed", "model.bits=4"]),
        (1.9, [], ["model.bits=4"]),
        (1.9, ["model.bits=4"], None),
        (0.5, ["model.bits=4"], ["a smaller model"]),
    ],
)
def test_a_base_that_will_not_fit_is_announced_before_it_is_loaded(
    model, llama, monkeypatch, caplog, bytes_a_weight, settings, cures
):
    free = bytes_a_weight * stock_model(llama).num_parameters()
    monkeypatch.setattr(memory, "free_bytes", lambda _: free)
    monkeypatch.setattr(backbone_loading, "load_model", None)
    with pytest.raises(UserError, match="Cannot load the base"):
        Responder.load(model, *settings)
    assert ("likely to fail" in caplog.text) == bool(cures)
    every = ["trainer.precision=bf16-mixed", "model.bits=4", "a smaller model"]
    assert [cure for cure in every if cure in caplog.text] == (cures or [])


def test_a_local_chat_model_names_its_own_option(llama, monkeypatch, caplog):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 1.9 * stock_model(llama).num_parameters())
    connect(llama).ask([Request("red", 1)])
    assert "With --bits 4" in caplog.text


def test_a_jobs_limit_counts_where_it_is_below_the_machines(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "own").write_text("0::/job/step\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("3000\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUP", tmp_path / "own")
    process = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=1000))
    monkeypatch.setattr(memory.psutil, "Process", lambda: process)
    assert memory.free_bytes(torch.device("cpu")) == 2000
