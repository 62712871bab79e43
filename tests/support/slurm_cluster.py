"""A real SLURM on 127.0.0.1, with its own key, ports and folders: two nodes that are both this machine."""

import getpass
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lightning.fabric.plugins.environments.lightning import find_free_network_port

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
SEARCH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]} CPUs=4
NodeName=two NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]} CPUs=4
PartitionName=main Nodes=one,two Default=YES State=UP
"""


def missing():
    return [name for name in PROGRAMS if not shutil.which(name, path=SEARCH)]


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def job_field(job, name):
    return dict(item.split("=", 1) for item in ask("scontrol", "show", "job", job).split() if "=" in item)[
        name
    ]


def wait_until(condition, seconds, explain=str):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.2)


@contextmanager
def cluster(patch):
    with tempfile.TemporaryDirectory(prefix="slurm") as folder, ExitStack() as running:
        home = Path(folder)
        ports = [find_free_network_port() for _ in range(3)]
        (home / "slurm.conf").write_text(CONFIG.format(home=home, ports=ports, user=getpass.getuser()))
        (key := home / "munge.key").write_bytes(os.urandom(64))
        key.chmod(0o600)
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        log = running.enter_context((home / "daemons.log").open("a"))

        def start(name, *arguments):
            daemon = subprocess.Popen([shutil.which(name, path=SEARCH), *arguments], stdout=log, stderr=log)
            running.callback(daemon.wait)
            running.callback(daemon.terminate)

        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        wait_until((home / "munge.socket").exists, 10, Path(log.name).read_text)
        start("slurmctld", "-D")
        for node in ("one", "two"):
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: ask("sinfo", "-h", "-o", "%D %t") == "2 idle", 40, Path(log.name).read_text)
        try:
            yield
        finally:
            ask("scancel", "--signal=KILL", "--partition=main")
            ask("scancel", "--partition=main")
            wait_until(lambda: not ask("squeue", "-h"), 60)
