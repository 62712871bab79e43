"""These need one GPU or two, and download nothing."""

import json
import math
import random
import signal
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoTokenizer

from pame.config import DecodeConfig
from pame.dialogue import Dialogue, Turn
from pame.distributed import workers
from pame.inference.answering import Answering
from support import processes
from support.families import chat_bundle, chats, save_family
from support.files import parse_lines
from support.made_up import WORDS, batch_of, small, write_corpus
from support.runs import WITHOUT_DROPOUT, before_step, crash, distance, record, saved_step, weights

GPUS = torch.cuda.device_count()
pytestmark = pytest.mark.gpu
EXACT = [*WITHOUT_DROPOUT, "hardware.tf32=false", "trainer.max_epochs=2", "data.batch_size=5"]


@pytest.fixture(autouse=True)
def spawned(monkeypatch, quick_ranks):
    monkeypatch.setattr(workers, "START_METHOD", "spawn")


def test_every_gpu_is_used_unasked_and_trains_as_a_cpu_does(finetune):
    finetune(*EXACT, "trainer.accelerator=cpu", "run.dir=cpu")
    finetune(*EXACT)
    assert record("run")["ranks"] == GPUS
    assert distance(weights("run"), weights("cpu")) < 1e-4


@pytest.mark.parametrize(("rules", "most"), [({"top_p": 0}, 1), ({"num_beams": 2}, 2)], ids=str)
@torch.no_grad()
def test_a_gpu_decodes_as_a_cpu_does_and_waits_only_for_the_tokens(tmp_path, rules, most):
    bundle, replies, waits = chat_bundle(save_family(tmp_path, "mistral")), {}, {}
    batch = batch_of(bundle, chats(0, 4, (5, 5)))
    for device, steps in (("cpu", 9), ("cuda", 2), ("cuda", 1), ("cuda", 9)):  # the second warms up
        bundle.network.to(device)
        settings = DecodeConfig(min_steps=steps, max_steps=steps, no_repeat_ngram_size=2, **rules)
        answers = Answering(bundle, batch.to(torch.device(device)), settings)
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                replies[device] = answers.token_ids(0)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits[steps] = sum("synchronizing" in str(warning.message) for warning in caught)
    assert replies["cuda"] == replies["cpu"]
    assert 8 <= waits[9] - waits[1] <= 8 * most


def test_the_chat_recipe_trains_and_answers(pame, corpus, tmp_path):
    base = save_family(tmp_path / "llama", "llama")
    settings = [f"model.base={base}", "init_from=null", "trainer.max_steps=3", "trainer.devices=1"]
    pame("finetune", corpus, "-c", "chat", *settings, "decode.max_steps=4", "run.dir=run")
    assert math.isfinite(record("run")["valid_loss"])
    assert len(parse_lines(pame("generate", "run", corpus / "test.jsonl"))) == 6


@pytest.mark.gpu(count=2)
@pytest.mark.filterwarnings("error:The AccumulateGrad node")
def test_two_gpus_train_and_score_as_one_does(finetune, pame):
    finetune(*EXACT, "trainer.devices=1", "run.dir=one")
    finetune(*EXACT, "trainer.devices=2")
    assert distance(weights("run"), weights("one")) < 1e-5
    figures, replies = json.loads(pame("evaluate", "run")), Path("run/test/replies.jsonl").read_text()
    shared = json.loads(pame("evaluate", "run", "trainer.devices=2"))
    assert shared.pop("emotion_classes") == figures.pop("emotion_classes")
    assert shared == pytest.approx(figures, rel=1e-4)
    assert Path("run/test/replies.jsonl").read_text() == replies


@pytest.mark.gpu(count=2)
def test_the_doctor_times_the_gpus(pame):
    assert f"between {GPUS} GPUs" in pame("doctor")


@pytest.mark.parametrize(
    "setting",
    [
        "trainer.precision=bf16-mixed",
        "trainer.precision=16-mixed",
        "hardware.compile=true",
        "hardware.checkpoint_activations=true",
    ],
)
def test_a_run_with_each_option_resumes(finetune, monkeypatch, setting):
    settings = [setting, "trainer.devices=1", "trainer.max_epochs=2", "checkpoint.every_steps=1"]
    finetune(*settings, "run.dir=unbroken")
    with monkeypatch.context() as patch:
        before_step(patch, 4, crash)
        finetune(*settings, fails=True)
    before_step(monkeypatch, 0, crash)  # it does not simply start again
    finetune(*settings)
    assert math.isfinite(record("run")["valid_loss"])
    assert record("run")["valid_loss"] == pytest.approx(record("unbroken")["valid_loss"], rel=1e-3)


def test_the_default_model_fits_24_gb_on_dialogues_that_fill_its_positions(pame, base, tmp_path):
    AutoTokenizer.from_pretrained(base).save_pretrained("shape")
    AutoConfig.from_pretrained(base, vocab_size=50257, n_positions=1024).save_pretrained("shape")
    rng = random.Random(0)
    long = [
        Dialogue(
            str(n), tuple(Turn("AB"[t % 2], " ".join(rng.choices(WORDS, k=15)), "joy") for t in range(60))
        )
        for n in range(32)
    ]
    corpus = write_corpus(tmp_path / "long", train=long, valid=long, test=long)
    shape = ["model.base=shape", "model.random_width=768", "model.random_heads=12", "init_from=null"]
    torch.cuda.reset_peak_memory_stats()
    pame("finetune", corpus, *shape, "data.batch_size=32", "trainer.max_steps=3", "run.dir=run")
    assert torch.cuda.max_memory_reserved() < 22 * 2**30


@pytest.mark.gpu(count=2)
def test_two_gpus_with_compression_save_on_a_signal_and_survive_a_failure(start, corpus, base, tmp_path):
    command = ["finetune", corpus, *small(base), "run.dir=run", "trainer.max_epochs=2"]
    command += ["hardware.compress_gradients=true"]
    terminate = partial(processes.send_self, signal.SIGTERM)
    assert start(*command, first=partial(processes.on_gpus, 1, terminate)).wait() == 143
    assert saved_step(tmp_path / "run") == 2
    failed = start(*command, first=partial(processes.on_gpus, 4, processes.exhaust_memory))
    assert (failed.wait(), "Lower hardware.pass_tokens" in failed.output) == (1, True)
    start(*command, first=partial(processes.on_gpus, 0, crash)).succeed()
