"""`pame.pretrain`, `pame.finetune` and `pame.evaluate`."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pame import TrainingModule, UserError, evaluate, finetune, pretrain
from pame.io.dialogues import dialogue_to_json
from support.files import read_lines, write_lines
from support.made_up import random_dialogues
from support.runs import assert_identical, record, rows

DIALOGUES = [*map(dialogue_to_json, random_dialogues(0, 60))]  # 48 to train on, in 6 steps


class Watcher(Callback):
    def __init__(self, crash_at=None):
        self.steps, self.crash_at = [], crash_at

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if trainer.global_step == self.crash_at:
            raise OSError("power cut")
        self.steps.append(trainer.global_step)

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class Logging(TrainingModule):
    def training_step(self, step, batch_idx):
        self.log("twice, the step", 2.0 * self.global_step)
        return super().training_step(step, batch_idx)

    def validation_step(self, share, batch_idx):
        self.log("valid_setting", self.config.extra.get("setting", 0.0))
        super().validation_step(share, batch_idx)


class OnTheNetwork(TrainingModule):
    def __init__(self, bundle, config):
        super().__init__(bundle, config)
        self.network.head = torch.nn.Linear(2, 2)


@pytest.fixture
def train(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda data, *settings, **options: finetune(
        data, f"model.base={base}", "decode.max_steps=4", *settings, configs=["tiny"], **options
    )


def test_dialogues_in_memory_train_as_their_file_does_and_score_as_the_command_does(train, pame):
    run = train(iter(DIALOGUES), callbacks=[watcher := Watcher()])
    assert (run, watcher.steps) == (Path("checkpoints/dialogues"), [1, 2, 3, 4, 5, 6])
    write_lines(Path("file.jsonl"), DIALOGUES)
    assert_identical(run, train(Path("file.jsonl")))
    moved = shutil.move(run, "moved")
    assert evaluate(moved) == json.loads(pame("evaluate", moved)) == evaluate("checkpoints/file")


def test_splits_are_taken_as_given_and_other_dialogues_can_be_scored(train):
    run = train({"train": DIALOGUES[:8], "validation": DIALOGUES[8:12], "test": DIALOGUES[12:15]})
    figures = evaluate(run)
    assert figures["replies"] == sum(len(dialogue["turns"]) - 1 for dialogue in DIALOGUES[12:15])
    assert evaluate(run, data=DIALOGUES[12:15], split="valid") == figures
    assert read_lines(run / "valid/replies.jsonl") == read_lines(run / "test/replies.jsonl")


def test_the_second_stage_starts_from_the_first(train, base):
    first = pretrain(DIALOGUES, f"model.base={base}", "trainer.max_steps=1", configs="tiny")
    assert first == Path("checkpoints/pretrain")
    assert f"init_from: {first}" in (train(DIALOGUES, "trainer.max_steps=1") / "config.yaml").read_text()


def test_a_run_resumes_with_its_callbacks_state_and_only_with_its_module_and_data(train):
    unbroken = train(DIALOGUES, "run.dir=unbroken", module=Logging)
    with pytest.raises(OSError, match="power cut"):
        train(DIALOGUES, "checkpoint.every_steps=2", callbacks=[Watcher(crash_at=4)], module=Logging)
    with pytest.raises(UserError, match="was trained by Logging"):
        train(DIALOGUES)
    with pytest.raises(UserError, match="read other dialogues"):
        train(DIALOGUES[1:], module=Logging)
    assert_identical(train(DIALOGUES, callbacks=[watcher := Watcher()], module=Logging), unbroken)
    assert watcher.steps == [1, 2, 3, 4, 5, 6]


def test_what_a_module_logs_reaches_the_csv_and_tensorboard(train):
    logger = TensorBoardLogger("boards")
    run = train(DIALOGUES, "extra.setting=0.5", loggers=[logger], module=Logging)
    *steps, validation = rows(run)
    assert [float(row["twice, the step"]) for row in steps] == [0, 2, 4, 6, 8, 10]
    assert validation["valid_setting"] == "0.5"
    perplexity = evaluate(run, loggers=[logger])["ppl"]
    board = EventAccumulator(logger.log_dir).Reload()
    for name in ("loss", "twice, the step"):
        assert [event.step for event in board.Scalars(name)] == [1, 2, 3, 4, 5, 6]
        assert [event.value for event in board.Scalars(name)] == pytest.approx(
            [float(r[name]) for r in steps]
        )
    assert board.Scalars("test_ppl")[0].value == pytest.approx(perplexity)


def test_logged_means_are_weighted_and_wait_for_no_rank_that_has_no_batch(train):
    class Counting(TrainingModule):
        def losses(self, batch, output, step):
            self.log("synced", 1.0, sync_dist=True)
            return super().losses(batch, output, step)

        def validation_step(self, share, batch_idx):
            for batch in share:
                self.log("valid_turns", float(len(batch.turns)), batch_size=len(batch.turns))
            super().validation_step(share, batch_idx)

        def on_train_epoch_end(self):
            self.log("finished", float(self.current_epoch))

    valid = [{"turns": [{"speaker": "A", "text": "red", "emotion": "joy"}] * count} for count in (2, 6)]
    settings = ["trainer.devices=2", "trainer.max_epochs=2"]  # an epoch's last step has one dialogue
    found = rows(train({"train": DIALOGUES[:9], "valid": valid}, *settings, module=Counting))
    assert [row["synced"] for row in found if row["loss"]] == ["1"] * 4
    assert [row["valid_turns"] for row in found if row["valid_loss"]] == ["5"] * 2
    assert [(row["step"], row["epoch"], row["finished"]) for row in found if row["finished"]] == [
        ("2", "1", "0"),
        ("4", "2", "1"),
    ]


def test_a_callbacks_state_may_hold_numpy_numbers_and_nothing_that_could_not_be_read(train):
    (watcher := Watcher(crash_at=3)).steps.append(np.float64(0.5))
    with pytest.raises(OSError, match="power cut"):
        train(DIALOGUES, "checkpoint.every_steps=1", callbacks=[watcher])
    train(DIALOGUES, callbacks=[watcher := Watcher()])
    assert watcher.steps == [0.5, 1, 2, 3, 4, 5, 6]
    watcher.steps = [Path()]
    with pytest.raises(UserError, match="The state of Watcher holds a PosixPath"):
        train(DIALOGUES, "run.dir=other", callbacks=[watcher])


def test_a_callback_can_monitor_any_figure(train):
    stopping = EarlyStopping("valid_ppl", patience=1, mode="max")
    assert record(train(DIALOGUES, "trainer.max_epochs=5", callbacks=[stopping]))["steps"] == 12


def test_the_callers_signal_handlers_and_logging_stay_as_they_were(train):
    class Interrupt(Callback):
        def on_test_batch_end(self, *_):
            raise KeyboardInterrupt

    def state():
        loggers = map(logging.getLogger, ("", "pame", "lightning.pytorch", "transformers"))
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return (
            handlers,
            [(log.level, list(log.handlers)) for log in loggers],
            list(warnings.filters),
            torch.initial_seed(),
        )

    train(DIALOGUES, "run.dir=imports")  # libraries set up their own logging when they are imported
    logging.getLogger("lightning.pytorch").setLevel(logging.INFO)
    torch.manual_seed(5)
    before = state()
    run = train(DIALOGUES, "trainer.devices=2")
    with pytest.raises(SystemExit):
        evaluate(run, callbacks=[Interrupt()])
    assert state() == before


def test_training_works_outside_the_main_thread(train):
    with ThreadPoolExecutor(1) as pool:
        assert record(pool.submit(train, DIALOGUES).result())["finished"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (None, {}, "The data is None"),
        (DIALOGUES, {"callbacks": [Watcher]}, "not an instance of Lightning's Callback"),
        (DIALOGUES, {"loggers": ["tensorboard"]}, "not an instance of Lightning's Logger"),
        (DIALOGUES, {"module": OnTheNetwork}, "changes network.head.bias"),
        ([], {}, "The data is empty"),
        (3, {}, "The data is a int"),
        ([{"turns": [{"speaker": "A"}]}], {}, "item 1, turn 1: the text is missing"),
        (DIALOGUES[0], {}, "'id' is not a split"),
        ({"train": DIALOGUES}, {}, "has no 'valid'"),
        (DIALOGUES, {"module": Watcher}, "subclass of pame.TrainingModule"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(train, data, options, message):
    with pytest.raises(UserError, match=message):
        train(data, **options)
    assert not Path("checkpoints").exists()


SCRIPT = """
import json, sys, lightning, pame

class Noting(lightning.Callback):
    def on_train_end(self, trainer, module):
        open(f"rank-{trainer.global_rank}", "a").write("trained ")

settings = [f"model.base={sys.argv[1]}", "trainer.devices=2", "trainer.max_steps=2", "decode.max_steps=3"]
for train in (pame.pretrain, pame.finetune):
    run = train(json.load(open("data.json")), *settings, configs=["tiny"], callbacks=[Noting()])
print("replies", pame.evaluate(run)["replies"])
"""
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.mark.parametrize(("launcher", "processes"), [([], 1), (TORCHRUN, 2)], ids=["alone", "torchrun"])
def test_a_script_runs_both_stages_on_two_ranks(base, tmp_path, launcher, processes):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "data.json").write_text(json.dumps(DIALOGUES))
    command, env = [sys.executable, *launcher, "script.py", base], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert [(tmp_path / f"rank-{rank}").read_text() for rank in (0, 1)] == ["trained trained "] * 2
    replies = len(read_lines(tmp_path / "checkpoints/dialogues/test/replies.jsonl"))
    assert done.stdout.count("replies") == done.stdout.count(str(replies)) == processes
