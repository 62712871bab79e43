"""However a run is stopped, the same command ends it as if it never had been."""

import os
import random
import re
import signal
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch

from pame.cli.main import main
from pame.errors import UserError
from pame.runs.metrics_csv import MetricsCsv
from pame.training.module import COLUMNS
from support import processes
from support.made_up import random_dialogues, small, write_corpus
from support.runs import (
    WITHOUT_DROPOUT,
    assert_identical,
    before_step,
    crash,
    distance,
    files,
    last_step,
    record,
    rows,
    same,
    saved_step,
    weights,
)


@pytest.fixture
def command(corpus, base):
    return ["finetune", corpus, *small(base), "run.dir=run", "trainer.max_epochs=3"]


@pytest.mark.parametrize(
    "settings",
    [
        "trainer.max_epochs=2",
        "trainer.max_steps=7",
        "trainer.max_steps=7 trainer.val_check_interval=2 trainer.check_val_every_n_epoch=null",
        "trainer.max_epochs=3 trainer.limit_train_batches=2 trainer.check_val_every_n_epoch=2",
        "trainer.max_epochs=2 trainer.val_check_interval=2 trainer.accumulate_grad_batches=3",
        "trainer.max_epochs=9 trainer.val_check_interval=0.5 optim.new_lr=0.3 optim.patience=3",
        "trainer.max_epochs=2 trainer.limit_val_batches=0 trainer.log_every_n_steps=2",
    ],
)
def test_a_run_that_crashes_after_every_step_ends_like_an_unbroken_one(finetune, monkeypatch, settings):
    settings = [*settings.split(), "checkpoint.every_steps=1"]
    finetune(*settings, "run.dir=unbroken")
    assert record("unbroken")["steps"] < 15  # so the run with patience stops early
    for step in range(1, record("unbroken")["steps"]):
        with monkeypatch.context() as patch:
            before_step(patch, step - 2, pytest.fail)  # it does not simply start again
            before_step(patch, step, crash)
            finetune(*settings, fails=True)
        assert saved_step("run") == step
    finetune(*settings)
    assert_identical("run", "unbroken")


def test_steps_after_the_last_save_are_taken_again_and_logged_once(finetune, monkeypatch):
    settings = ["data.batch_size=3", "checkpoint.every_steps=3"]
    finetune(*settings, "run.dir=unbroken")
    with monkeypatch.context() as patch:
        before_step(patch, 5, crash)
        finetune(*settings, fails=True)
    assert (saved_step("run"), last_step("run")) == (3, 5)
    with Path("run/metrics.csv").open("a") as file:
        file.write("6,1,5.")
    finetune(*settings)
    assert_identical("run", "unbroken")


@pytest.mark.parametrize(
    ("kills", "devices"),
    [(4, 1), (4, 2), *(pytest.param(20, devices, marks=pytest.mark.slow) for devices in (1, 2, 3))],
)
def test_a_run_killed_at_random_moments_ends_like_an_unbroken_one(start, command, kills, devices):
    command += [f"trainer.devices={devices}", "checkpoint.every_steps=2", "optim.patience=null"]
    command += ["data.batch_size=5", f"trainer.max_epochs={2 * kills}", "trainer.val_check_interval=3"]
    start(*command, "run.dir=unbroken").succeed()
    rng, resumed_from = random.Random(devices), set()
    for kill in range(kills):
        goal = last_step("run") + rng.randint(1, 4)
        if kill % 5 in (0, 2):
            running = start(*command, first=partial(processes.die_while_saving, goal))
        else:
            # The sleeps only vary the moment: the run cannot get further than two steps past the goal.
            running = start(*command, first=partial(processes.before_step, goal + 2, 0, processes.hang))
            if kill % 5 == 4:
                time.sleep(rng.uniform(0, 1))  # while it starts, or reads its checkpoint
            else:
                running.wait_until(lambda goal=goal: last_step("run") >= goal)
            time.sleep(rng.uniform(0, 0.05))
            running.kill()
        assert running.wait() == -signal.SIGKILL, running.output
        resumed_from.add(saved_step("run") if Path("run/last.ckpt").exists() else 0)
    start(*command).succeed()
    assert len(resumed_from) > kills // 3
    assert_identical("run", "unbroken")
    assert not list(Path("run").rglob("*.partial"))


@pytest.mark.parametrize("devices", [1, 2])
def test_each_signal_saves_after_the_step_in_hand(start, command, devices):
    command += [f"trainer.devices={devices}", "data.batch_size=4"]
    start(*command, "run.dir=unbroken").succeed()
    for step, number, send, rank in (
        (1, signal.SIGTERM, processes.send_self, 0),
        (3, signal.SIGUSR1, processes.send_self, devices - 1),
        (5, signal.SIGTERM, processes.send_group, 0),  # the last of an epoch
        (7, signal.SIGINT, processes.send_group, 0),
        (9, signal.SIGHUP, processes.send_group, 0),
    ):
        stopped = start(*command, first=partial(processes.before_step, step, rank, partial(send, number)))
        assert stopped.wait() == 128 + number, stopped.output
        assert stopped.output.count(f"Stopped by {number.name} after step {step + 1}.") == 1
        assert "Traceback" not in stopped.output
        assert saved_step("run") == step + 1
    start(*command).succeed()
    assert_identical("run", "unbroken")


def test_a_second_launch_is_refused_and_a_second_ctrl_c_quits(start, command, pame):
    first = start(*command, first=partial(processes.before_step, 4, 0, processes.wait_for_ever))
    first.wait_until(Path("waiting-0").exists)
    before = files("run")
    for extra in ([], ["run.overwrite=true", "seed=1"], ["trainer.devices=2"]):
        assert "Another process is training in run" in pame(*command, *extra, fails=True)
    first.send(signal.SIGINT)
    first.wait_until(lambda: "Ctrl-C again" in first.output)
    first.send(signal.SIGINT)
    assert first.wait() == 130
    assert files("run") == before
    pame(*command)


@pytest.mark.parametrize(
    ("devices", "settings", "name"),
    [(1, ["trainer.limit_val_batches=0"], "model"), (1, [], "model"), (2, [], "last.ckpt")],
)
def test_a_full_disk_stops_the_run_and_spares_what_was_saved(start, command, devices, settings, name):
    command += [*settings, f"trainer.devices={devices}"]
    start(*command, "run.dir=unbroken").succeed()
    size = Path("unbroken", "model/model.safetensors" if name == "model" else name).stat().st_size
    limit = partial(processes.limit_files, size - 1000)
    failed = start(*command, first=partial(processes.before_step, 4, 0, limit))
    assert failed.wait() == 1
    assert failed.output.count(f"Error: Cannot write run/{name} after step 6") == 1, failed.output
    assert "too large" in failed.output
    assert "Traceback" not in failed.output
    assert saved_step("run") == 3
    assert not list(Path("run").rglob("*.partial"))
    start("evaluate", "run").succeed()
    start(*command).succeed()
    assert_identical("run", "unbroken")


def test_a_disk_that_says_it_is_full_only_when_flushed(finetune, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before_step(monkeypatch, 4, lambda _: monkeypatch.setattr(os, "fsync", full))
    assert "No space left on device" in finetune("trainer.max_epochs=2", fails=True)
    assert saved_step("run") == 3


def test_a_run_continues_on_other_hardware(finetune, monkeypatch):
    settings = [*WITHOUT_DROPOUT, "trainer.max_epochs=2", "checkpoint.every_steps=1"]
    finetune(*settings, "run.dir=unbroken")
    with monkeypatch.context() as patch:
        before_step(patch, 2, crash)
        finetune(*settings, fails=True)
    finetune(*settings, "trainer.devices=2", "hardware.pass_tokens=60", "decode.batch_size=2")
    assert record("run")["ranks"] == 2
    assert distance(weights("run"), weights("unbroken")) < 1e-5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("seed=1", "seed was 0 and is now 1"),
        ("model.dropout=0.2", "model.dropout was 0.1 and is now 0.2"),
        ("data.batch_size=4", "data.batch_size was 8 and is now 4"),
        ("trainer.max_epochs=3", "trainer.max_epochs was 2 and is now 3"),
    ],
)
def test_an_unfinished_run_is_not_continued_with_other_settings(finetune, monkeypatch, change, message):
    before_step(monkeypatch, 4, crash)
    finetune("trainer.max_epochs=2", fails=True)
    assert message in finetune("trainer.max_epochs=2", change, fails=True)


def test_an_unfinished_run_is_not_continued_on_a_changed_corpus(finetune, corpus, monkeypatch):
    with monkeypatch.context() as patch:
        before_step(patch, 4, crash)
        finetune("trainer.max_epochs=2", fails=True)
    write_corpus(corpus, train=random_dialogues(1, 23))
    assert "the corpus has changed" in finetune("trainer.max_epochs=2", fails=True)
    finetune("trainer.max_epochs=2", "run.overwrite=true")
    assert len([row for row in rows("run") if row["loss"]]) == 6


@pytest.mark.parametrize("limit", ["trainer.max_epochs=2", "trainer.max_steps=4", "optim.patience=1"])
def test_a_run_cut_off_after_its_last_step_takes_no_more(finetune, limit):
    settings = [limit] if "trainer" in limit else [limit, "trainer.max_epochs=30", "optim.lr=0.1"]
    finetune(*settings)
    ended, steps = weights("run"), record("run")["steps"]
    Path("run/run.json").write_text('{"format": 1, "finished": false}')
    finetune(*settings)
    assert record("run")["steps"] == steps
    assert same(weights("run"), ended)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "last.ckpt is damaged"),
        (lambda path: torch.save(torch.load(path) | {"pame_format": 99}, path), "Upgrade PAME"),
    ],
)
def test_a_checkpoint_that_cannot_be_continued_is_named(finetune, monkeypatch, damage, message):
    before_step(monkeypatch, 4, crash)
    finetune("trainer.max_epochs=2", fails=True)
    damage(Path("run/last.ckpt"))
    assert message in finetune("trainer.max_epochs=2", fails=True)


def test_a_terminated_run_fails_and_is_called_unfinished(finetune, pame, corpus, base, monkeypatch, caplog):
    arguments = ["finetune", str(corpus), *small(base), "run.dir=run", "trainer.max_epochs=2"]
    with monkeypatch.context() as patch:
        before_step(patch, 4, lambda _: signal.raise_signal(signal.SIGTERM))
        patch.setattr(sys, "argv", ["pame", *arguments])
        with pytest.raises(SystemExit) as exit_:
            main()
    assert exit_.value.code == 143
    for command in (["evaluate", "run"], ["finetune", corpus, "init_from=run", "trainer.max_steps=1"]):
        caplog.clear()
        pame(*command)
        assert "run is unfinished" in caplog.text
    pame(*arguments)
    assert not Path("run/test").exists()  # those figures were of other weights


def test_a_precision_that_the_new_device_chooses_is_named(finetune, monkeypatch, caplog):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    with monkeypatch.context() as patch:
        before_step(patch, 1, crash)
        finetune("checkpoint.every_steps=1", fails=True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    finetune()
    assert "began in bf16-mixed, and continues in 32-true" in caplog.text


def test_a_run_under_nohup_outlives_its_terminal(finetune, monkeypatch):
    before_step(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGHUP))
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        finetune()
    finally:
        signal.signal(signal.SIGHUP, before)
    assert record("run")["steps"] == 3


@pytest.mark.parametrize(
    ("resave", "is_read"),
    [
        (lambda text: text.strip(), True),
        (lambda text: "\ufeff" + text.replace("\n", "\r\n") + ",,,\r\n\r\n", True),
        (lambda text: re.sub(",+\n", "\n", text.upper()), True),
        (lambda text: text + "1", True),  # of step 12, say
        (lambda text: text + "12,3,1e-", True),
        (lambda text: text.replace(",", ";").replace(".", ","), False),
        (lambda text: "My run\n" + text, False),
    ],
)
def test_metrics_as_a_kill_or_a_spreadsheet_leaves_them(tmp_path, resave, is_read):
    metrics, written = (
        MetricsCsv(tmp_path / "metrics.csv", COLUMNS),
        [{"step": n, "loss": n / 4} for n in range(1, 12)],
    )
    metrics.start_after(0)
    for row in written:
        metrics.append(row)
    clean = metrics.path.read_text()
    metrics.path.write_text(resave(clean))
    if is_read:
        assert (metrics.start_after(11), metrics.path.read_text()) == (written, clean)
    else:
        with pytest.raises(UserError, match="another header, separator or decimal mark"):
            metrics.start_after(11)
