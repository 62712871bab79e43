"""Jobs on a real SLURM. `make test-slurm` runs these."""

import os
import re
from pathlib import Path

import pytest

from support import slurm_cluster
from support.made_up import small
from support.runs import assert_identical, last_step, record, saved_step
from support.slurm_cluster import ask, job_field, wait_until

pytestmark = pytest.mark.slurm

ENDS = ("COMPLETED", "FAILED", "TIMEOUT", "CANCELLED")
# Read by every Python of the job, so that it lasts long enough on any machine.
SLOW_STEPS = """
import os, sys, time
if "SLURM_PROCID" in os.environ and os.path.exists("slow"):
    from pame.training.module import TrainingModule
    step = TrainingModule.training_step
    def training_step(module, batch):
        time.sleep(os.path.exists("slow"))
        return step(module, batch)
    TrainingModule.training_step = training_step
"""


@pytest.fixture(scope="module", autouse=True)
def slurm():
    if missing := slurm_cluster.missing():
        pytest.fail(f"No {missing[0]}. On Debian: apt-get install slurmctld slurmd slurm-client munge")
    with pytest.MonkeyPatch.context() as patch, slurm_cluster.cluster(patch):
        yield


@pytest.fixture
def command(pame, start, corpus, base, monkeypatch, tmp_path):
    """An unbroken run of it on two ranks is in `unbroken`."""
    command = ["finetune", corpus, *small(base), "trainer.max_epochs=15", "data.batch_size=3"]
    command += ["optim.patience=null"]
    start(*command, "trainer.devices=2", "run.dir=unbroken").succeed()
    Path("sitecustomize.py").write_text(SLOW_STEPS)
    Path("slow").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return [*command, "run.dir=my run", "slurm.gpus=0", "slurm.cpus=1", "--slurm"]


def log_of(job):
    path = Path("my run", f"slurm-{job}.log")
    return path.read_text() if path.exists() else ""


def until(job, condition):
    wait_until(lambda: condition() or job_field(job, "JobState") in ENDS, 180, lambda: log_of(job))
    assert condition(), log_of(job)


def assert_ends_unbroken(job):
    Path("slow").unlink()
    until(job, lambda: job_field(job, "JobState") in ENDS)
    assert (job_field(job, "JobState"), record("my run")["ranks"]) == ("COMPLETED", 2), log_of(job)
    assert "Traceback" not in log_of(job)
    assert_identical("my run", "unbroken")


def test_two_tasks_are_signalled_before_the_time_limit_and_requeue_themselves(pame, command):
    job = pame(*command, "trainer.devices=2", "slurm.time=2:00", "slurm.save_seconds=40").strip()
    until(job, lambda: job_field(job, "Restarts") == "1")
    (step,) = re.findall(r"Stopped by SIGUSR1 after step (\d+)", log_of(job))
    assert 0 < int(step) == saved_step("my run") < record("unbroken")["steps"]
    assert_ends_unbroken(job)
    assert f"Continuing from step {step}" in log_of(job)


def test_two_nodes_survive_a_signal_to_the_script_and_being_pre_empted(pame, command, monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")  # the nodes' names are not in the DNS
    job = pame(*command, "slurm.nodes=2").strip()
    until(job, lambda: last_step("my run") >= 2)
    assert "Another process is training" in pame(*command, "slurm.nodes=2", fails=True)
    ask("scancel", "--batch", "--signal=USR1", job)
    until(job, lambda: job_field(job, "Restarts") == "1")
    step = saved_step("my run")
    until(job, lambda: last_step("my run") >= step + 2)
    ask("scontrol", "requeue", job)  # what pre-emption does: SIGTERM, and back into the queue
    until(job, lambda: "Stopped by SIGTERM" in log_of(job))
    assert saved_step("my run") >= step + 2
    assert_ends_unbroken(job)


def test_a_job_that_slurm_refuses_says_why(pame, corpus, base):
    message = pame(
        "finetune", corpus, *small(base), "slurm.gpus=0", "slurm.partition=no", "--slurm", fails=True
    )
    assert "invalid partition" in message.lower()
