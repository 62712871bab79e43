"""The job's script, run by bash with stand-ins for SLURM's commands."""

import os
import subprocess
from pathlib import Path

import pytest

from support.files import ROOT
from support.made_up import small
from support.runs import record


@pytest.fixture
def program(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def write(name, body):
        (folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / name).chmod(0o755)

    return write


def directives(script):
    return [line.removeprefix("#SBATCH ") for line in script.splitlines() if line.startswith("#SBATCH")]


def test_a_dry_run_prints_the_script_and_needs_nothing_else(pame):
    settings = ["slurm.nodes=2", "slurm.gpus=2", "slurm.partition=a100", "slurm.options=[--qos=long]"]
    script = pame("finetune", "meld", *settings, "slurm.setup=module load cuda", "--slurm", "--dry-run")
    wanted = {"--nodes=2", "--ntasks-per-node=2", "--gres=gpu:2", "--partition=a100", "--qos=long"}
    assert wanted | {"--signal=USR1@180", "--requeue"} <= set(directives(script))
    assert "\nmodule load cuda\n" in script
    assert list(Path().iterdir()) == []
    assert "--gres" not in pame("pretrain", "slurm.gpus=0", "--slurm", "--dry-run")


@pytest.mark.parametrize("time", ["4:00:00", "04:00:00", "30:00", "90", "2-12", "1-00:00:00"])
def test_a_time_and_an_account_reach_slurm_as_written(pame, time):
    Path("site.yaml").write_text(f"pretrain:\n  slurm:\n    time: {time}\n    account: 0123\n")
    for settings in (["-c", "site.yaml"], [f"slurm.time={time}", "slurm.account=0123"]):
        script = pame("pretrain", *settings, "--slurm", "--dry-run")
        assert {f"--time={time}", "--account=0123"} <= set(directives(script))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("slurm.time=4h", "Write minutes, HH:MM:SS"),
        ("slurm.options=[qos=long]", "as sbatch takes them"),
        ("slurm.time=3:00", "lower slurm.save_seconds"),
        ("trainer.devices=2", "takes its size from slurm.nodes and slurm.gpus"),
        ("trainer.num_nodes=2", "takes its size from slurm.nodes and slurm.gpus"),
        ('slurm.account="a\\necho b"', "line break"),
    ],
)
def test_a_job_that_could_not_run_is_refused(pame, setting, message):
    assert message in pame("pretrain", setting, "--slurm", "--dry-run", fails=True)


@pytest.mark.parametrize(
    ("status", "restarts", "requeued"), [(138, 0, True), (138, 100, False), (143, 0, False), (1, 0, False)]
)
def test_only_a_job_that_saved_on_the_warning_requeues(pame, program, status, restarts, requeued):
    program("srun", f"exit {status}")
    program("scontrol", 'echo "$@"')
    environment = os.environ | {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": str(restarts)}
    script = pame("pretrain", "--slurm", "--dry-run")
    done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == ((0, "requeue 7\n") if requeued else (status, ""))


def test_a_submitted_job_trains_offline_and_keeps_odd_names_as_text(pame, program, corpus, base):
    program("sbatch", "cat > job.sh; echo '12;cluster'")
    program("srun", 'while [[ $1 == --* ]]; do shift; done; exec "$@"')
    folder = "it's $(touch made) 100%"
    command = ["finetune", corpus, *small(base), f"run.dir={folder}", "--slurm"]
    assert "There is no base model" in pame(*command, "model.base=/nowhere/gpt2", fails=True)
    assert "Did you mean" in pame(*command, "trainer.max_stesp=3", fails=True)
    assert not Path("job.sh").exists()
    assert pame(*command) == "12\n"
    subprocess.run(["bash", Path("job.sh").absolute()], cwd="/", check=True)
    assert (record(folder)["finished"], Path("made").exists()) == (True, False)
    assert "holds a finished run" in pame(*command, fails=True)


def test_make_submits_only_when_asked(monkeypatch):
    def printed(*arguments):
        return subprocess.check_output(["make", "--dry-run", "ARGS=", *arguments], cwd=ROOT, text=True)

    monkeypatch.delenv("MAKEFLAGS", raising=False)
    monkeypatch.setenv("TIME", "%e seconds")
    job = printed("finetune", "DATASET=meld", "SLURM=1", "NODES=2", "GPUS=2", "DRY_RUN=1")
    assert 'finetune "meld" --slurm --dry-run slurm.nodes=2 slurm.gpus=2\n' in job
    assert "pretrain --slurm slurm.time=9:00 slurm.partition=p" in printed(
        "pretrain", "SLURM=1", "TIME=9:00", "PARTITION=p"
    )
    assert "slurm" not in printed("pretrain", "SLURM=0")
