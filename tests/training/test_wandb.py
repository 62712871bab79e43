"""The real W&B client: offline, and against a server on loopback."""

import json
import os
import shlex
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import wandb
import yaml

from pame.config import WandbConfig, flatten
from pame.dialogue import TYPES
from pame.training.wandb_account import chosen_mode
from support import processes
from support.files import ROOT, read_lines
from support.made_up import LABELS, random_dialogues, small
from support.runs import assert_identical, record, rows
from support.wandb_files import Segment, Server

PATIENT = "wandb.timeout=120"  # the most that it can be


@pytest.fixture(autouse=True)
def with_wandb(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WANDB_MODE")


@pytest.fixture
def command(corpus, base):
    settings = ["trainer.max_epochs=3", "checkpoint.every_steps=2", "optim.patience=null", "wandb.samples=3"]
    return ["finetune", corpus, *small(base), "run.dir=run", "trainer.precision=32-true", *settings]


@pytest.fixture
def server(monkeypatch):
    with Server() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.is_down = False
        server.shutdown()


def signalled(step, number):
    return partial(processes.before_step, step, 0, partial(processes.send_self, number))


def paused_online(start, server, *command):
    """A run that has connected, and waits before its second step until `paused` is removed."""
    first = partial(processes.patient_client, processes.before_step, 1, 0, processes.hold)
    running = start(*command, first=first)
    running.wait_until(Path("paused").exists)
    assert f"W&B: {server.url}" in running.output
    return running


def assert_has_every_step(history, run):
    assert [row["_step"] for row in history] == list(range(1, record(run)["steps"] + 1))
    for row in rows(run):
        figures = {key: float(value) for key, value in row.items() if value and key != "step"}
        assert {key: history[int(row["step"]) - 1][key] for key in figures} == pytest.approx(
            figures, rel=1e-6
        )


def test_an_offline_run_holds_every_step_once_across_restarts(start, command, pame):
    assert start(*command, first=signalled(3, signal.SIGTERM)).wait() == 143
    name = Segment("run").run.run_id
    assert start(*command, "trainer.devices=1", first=signalled(7, signal.SIGKILL)).wait() == -9
    (last := start(*command)).succeed()
    segment = Segment("run")
    assert segment.run.run_id == name == record("run")["id"]
    assert_has_every_step(segment.history, "run")
    assert all(row["tokens_per_second"] > 0 < row["peak_memory_gb"] for row in segment.history)
    (hint,) = [line for line in last.output.splitlines() if "wandb" in line.lower()]
    assert "not logged in" in hint
    assert Path(shlex.split(hint.rpartition(": ")[2])[2]).samefile(segment.folder)
    assert not [artifact for artifact in segment.all("artifact") if artifact.type == "model"]

    assert (segment.config["optim.lr"], segment.config["trainer.max_epochs"]) == (3e-3, 3)
    if (ROOT / ".git").exists():
        commit = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
        assert segment.config["git_commit"].startswith(commit)

    # The tables of the best step describe the model that was kept.
    samples, confusion = segment.tables("samples"), segment.tables("confusion_table")
    assert list(samples) == list(confusion) == [3, 6, 9]
    best = record("run")["best_step"]
    figures = json.loads(pame("evaluate", "run", "--split", "valid"))
    replies = {r["id"]: r for r in read_lines("run/valid/replies.jsonl")}
    assert len(samples[best]) == 3
    for sample in samples[best]:
        keys = ("reply", "emotion", "personality", "reference")
        assert [sample[key] for key in keys] == [replies[sample["id"]][key] for key in keys]
        assert sample["personality"] in TYPES
    counts = {(cell["Actual"], cell["Predicted"]): cell["nPredictions"] for cell in confusion[best]}
    gold = [turn.emotion for d in random_dialogues(2, 6) for turn in d.turns if turn.emotion]
    assert [sum(counts[label, other] for other in LABELS) for label in LABELS] == [*map(gold.count, LABELS)]
    right = sum(counts[label, label] for label in LABELS)
    assert 100 * right / len(gold) == pytest.approx(figures["emotion_accuracy"])

    start(*command, "run.dir=untracked", "wandb.mode=disabled").succeed()
    assert_identical("run", "untracked")
    assert not Path("untracked/wandb").exists()


def test_finetuning_names_its_parent_and_uploads_on_request(start, command, corpus):
    start(*command, "trainer.max_steps=1").succeed()
    settings = ["init_from=run/model", "run.dir=child", "wandb.upload_model=true", "wandb.name=0123"]
    start("finetune", corpus, *settings, "trainer.max_steps=2", "trainer.devices=2").succeed()
    child = Segment("child")
    assert (child.config["parent.id"], child.config["parent.dir"]) == (Segment("run").run.run_id, "run")
    assert (child.run.display_name, child.run.project, child.run.job_type) == ("0123", "pame", "finetune")
    assert_has_every_step(child.history, "child")
    (model,) = [artifact for artifact in child.all("artifact") if artifact.type == "model"]
    assert sorted(entry.path for entry in model.manifest.contents) == sorted(os.listdir("child/model"))  # noqa: PTH208


def test_online_a_run_is_resumed_and_catches_up_after_an_outage(start, command, server):
    command += [PATIENT, "wandb.samples=0"]
    first = start(*command, first=signalled(1, signal.SIGUSR1))
    assert first.wait() == 138
    assert f"W&B: {server.url}" in first.output
    name = record("run")["id"]
    assert [row["_step"] for row in server.history[name]] == [1, 2]
    server.is_down = "silent"
    second = start(*command, "wandb.timeout=1", first=signalled(4, signal.SIGUSR1))
    assert second.wait() == 138
    assert "W&B is offline, as it cannot be reached" in second.output
    server.is_down = False
    start(*command).succeed()
    assert list(server.history) == [name]
    assert_has_every_step(server.history[name], "run")
    assert not list(Path("run/wandb").glob("offline-run-*"))
    assert not [path for path in Path("run").rglob("*") if path.is_file() and b"k" * 40 in path.read_bytes()]


@pytest.mark.parametrize("outage", ["refusing", "silent"])
def test_an_outage_during_a_run_does_not_stop_it(start, command, server, outage):
    running = paused_online(start, server, *command, "wandb.timeout=1")
    server.is_down = outage
    Path("paused").unlink()
    running.succeed()
    assert "W&B is offline, as it failed" in running.output
    assert_has_every_step(Segment("run").history, "run")


@pytest.mark.parametrize("outage", ["refusing", "silent"])
def test_no_validation_waits_for_the_server(start, command, server, outage):
    """Three validations that each waited out the time-out would count as a hang."""
    running = paused_online(start, server, *command, PATIENT)
    server.is_down = outage
    Path("paused").unlink()
    running.wait_until(lambda: "Step 9, validation" in running.output)
    server.is_down = False
    running.succeed()
    assert_has_every_step(server.history[record("run")["id"]], "run")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_death_of_the_client_does_not_stop_a_run(start, command):
    running = start(*command, first=partial(processes.before_step, 2, 0, processes.kill_children))
    running.succeed()
    assert "W&B is offline, as it failed" in running.output
    assert_has_every_step(Segment("run").history, "run")


def test_the_mode_follows_the_setting_then_the_environment_then_the_login(monkeypatch, tmp_path):
    def mode(setting="auto"):
        wandb.teardown()  # it reads its files once
        return chosen_mode(WandbConfig(mode=setting))[0]

    assert (mode(), mode("online"), mode("disabled")) == ("offline", "offline", "disabled")
    (netrc := tmp_path / "netrc").write_text(f"machine 127.0.0.1:9\nlogin user\npassword {'k' * 40}\n")
    monkeypatch.setenv("NETRC", str(netrc))
    assert (mode(), mode("offline")) == ("online", "offline")
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    (tmp_path / "settings").write_text("[default]\nmode = offline\n")
    assert (mode(), mode("online")) == ("offline", "online")
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert (mode(), mode("online")) == ("disabled", "online")


def test_a_real_agent_runs_the_sweep_file(server, corpus, base):
    sweep = yaml.safe_load((ROOT / "configs/sweeps/finetune.yaml").read_text())
    chosen = {key: span.get("min") or span["values"][0] for key, span in sweep["parameters"].items()}
    at = sweep["command"].index("meld")
    sweep["command"][at : at + 1] = [str(corpus), *small(base), PATIENT]
    server.sweep = sweep
    arguments = {key: {"value": value} for key, value in chosen.items()}
    server.commands = [{"type": "run", "run_id": "trial1", "program": "", "args": arguments}]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    agent = [sys.executable, "-m", "wandb", "agent", "--count=1", "team/pame/s"]
    subprocess.run(agent, env=environment, check=True, timeout=processes.DEADLINE)
    run = Path("checkpoints/sweep/trial1")
    assert flatten(yaml.safe_load((run / "config.yaml").read_text())).items() >= chosen.items()
    assert_has_every_step(server.history["trial1"], run)
    assert server.summary["trial1"][sweep["metric"]["name"]] == record(run)["valid_loss"]


def test_a_validation_that_failed_reaches_the_server_when_it_is_repeated(start, command, server):
    command.append(PATIENT)
    assert start(*command, first=processes.failing_validation).wait() == 1
    start(*command).succeed()
    assert_has_every_step(server.history[record("run")["id"]], "run")


def test_a_signalled_run_does_not_wait_to_upload_a_model(start, command, server):
    running = paused_online(start, server, *command, "wandb.timeout=1", "wandb.upload_model=true")
    server.is_down = "silent"
    running.send(signal.SIGUSR1)
    Path("paused").unlink()
    assert running.wait() == 138


def test_clearing_out_the_clients_folder_does_not_stop_a_run(start, command):
    start(*command, first=partial(processes.before_step, 2, 0, processes.remove_wandb)).succeed()


def test_the_history_outlasts_the_loss_of_metrics_csv(start, command):
    assert start(*command, first=signalled(3, signal.SIGTERM)).wait() == 143
    Path("run/metrics.csv").unlink()
    start(*command).succeed()
    assert [row["_step"] for row in Segment("run").history if "loss" in row] == list(range(1, 10))
