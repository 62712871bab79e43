"""A `pame` command -> a batch job that requeues itself until the run is finished."""

import logging
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template

from pame.config import Config, SlurmConfig
from pame.distributed.trainer import check_trainer_keys
from pame.errors import UserError

EARLY_SECONDS = 60  # SLURM may send its warning this much before the time asked for

log = logging.getLogger(__name__)


class _Script(Template):
    delimiter = "@"  # the shell has a use for $


def sbatch(text: str, folder: Path) -> str:
    require_sbatch()
    folder.mkdir(parents=True, exist_ok=True)  # SLURM makes no folder for the log
    done = subprocess.run(["sbatch", "--parsable"], input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(f"{done.stderr.strip()}\n--dry-run prints the script that sbatch was given.")
    if done.stderr:
        log.warning("%s", done.stderr.strip())
    job = done.stdout.strip().rpartition("\n")[2].partition(";")[0]
    log.info("Submitted job %s. It logs to %s.", job, folder / f"slurm-{job}.log")
    return job


def require_sbatch() -> None:
    if not shutil.which("sbatch"):
        raise UserError(
            "There is no sbatch here. Submit on a login node, or print the script with --dry-run."
        )


def command(
    start: Sequence[str], dataset: str | None, configs: Sequence[str], overrides: Sequence[str]
) -> list[str]:
    """The arguments of the job's `pame`."""
    options = [word for name in configs for word in ("-c", name)]
    settings = [override for override in overrides if not override.startswith("slurm.")]
    return [*start, *options, "--", *([] if dataset is None else [dataset]), *settings]


def ranks_of_job(config: Config) -> int:
    return config.slurm.nodes * _tasks_a_node(config)


def script(config: Config, folder: Path, arguments: Sequence[str]) -> str:
    folder, slurm = folder.absolute(), config.slurm
    _check_time(slurm)
    check_trainer_keys(config.trainer)
    gpus = 0 if config.trainer.get("accelerator") == "cpu" else slurm.gpus
    directives = {
        "job-name": f"pame-{folder.name}",
        "nodes": slurm.nodes,
        "ntasks-per-node": _tasks_a_node(config),
        "gres": f"gpu:{gpus}" if gpus else None,
        "cpus-per-task": slurm.cpus,
        "mem": slurm.memory,
        "time": slurm.time,
        "partition": slurm.partition,
        "account": slurm.account,
        "signal": f"USR1@{slurm.save_seconds}",
        "output": f"{str(folder).replace('%', '%%')}/slurm-%j.log",
        "open-mode": "append",
    }
    options = [f"--{key}={shlex.quote(str(value))}" for key, value in directives.items() if value is not None]
    options += ["--requeue", *slurm.options]
    if broken := [option for option in options if not option.isprintable()]:
        raise UserError(f"{broken[0]!r} cannot go on an #SBATCH line. Take out its line break or tab.")
    if bare := [option for option in slurm.options if not option.startswith("-")]:
        raise UserError(f"slurm.options has '{bare[0]}'. Write options as sbatch takes them: [--qos=long].")
    # The models were downloaded on submission, and a node without internet would wait for each.
    environment = {"HF_HUB_OFFLINE": 1, "OMP_NUM_THREADS": slurm.cpus}
    template = _Script(resources.files("pame.distributed").joinpath("job.sbatch").read_text())
    return template.substitute(
        directives="\n".join(f"#SBATCH {option}" for option in options),
        folder=shlex.quote(str(Path.cwd())),
        environment="\n".join(f"export {name}={value}" for name, value in environment.items()),
        setup=slurm.setup or "",
        cpus=slurm.cpus,
        command=shlex.join([sys.executable, "-m", "pame", *arguments]),
        saved=128 + signal.SIGUSR1,
        max_requeues=slurm.max_requeues,
    ).rstrip()


def _tasks_a_node(config: Config) -> int:
    slurm, devices = config.slurm, config.trainer.get("devices", "auto")
    tasks = slurm.gpus or (devices if type(devices) is int and devices > 0 else 1)
    if devices not in ("auto", -1, tasks) or config.trainer.get("num_nodes", slurm.nodes) != slurm.nodes:
        raise UserError(
            "A job takes its size from slurm.nodes and slurm.gpus (NODES and GPUS). Leave trainer.num_nodes "
            "out, and trainer.devices too unless slurm.gpus is 0."
        )
    return tasks


def _check_time(slurm: SlurmConfig) -> None:
    """Or a job would be told to stop before its first step, again and again."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", slurm.time)
    if not match:
        raise UserError(f"slurm.time is '{slurm.time}'. Write minutes, HH:MM:SS or DAYS-HH:MM:SS.")
    days, fields = match[1], match[2].split(":")
    units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    seconds = 86400 * int(days or 0) + sum(int(n) * unit for n, unit in zip(fields, units, strict=False))
    if seconds <= slurm.save_seconds + EARLY_SECONDS:
        raise UserError(
            f"slurm.time is {slurm.time}, and a job is stopped up to {slurm.save_seconds + EARLY_SECONDS} "
            "seconds before its limit. Raise it, or lower slurm.save_seconds."
        )
