"""`--slurm`: a stage of training as a batch job."""

from collections.abc import Sequence

from pame.config import file_layers, merge
from pame.distributed.slurm import command, require_sbatch, sbatch, script
from pame.runs.settings import chosen_layers, place_run, training_config
from pame.training.prepare import prepare


def submit(stage: str, dataset: str | None, configs: Sequence[str], overrides: Sequence[str]) -> str:
    """Check and download here, so that no mistake waits in the queue. Returns the job's id."""
    text = job_script(stage, dataset, configs, overrides)
    config = training_config(stage, dataset, configs, overrides)
    run = place_run(stage, config)
    run.check_available(config)
    require_sbatch()
    prepare(config)
    return sbatch(text, run.folder)


def job_script(stage: str, dataset: str | None, configs: Sequence[str], overrides: Sequence[str]) -> str:
    # Without the parent run, which need not exist yet.
    config = merge([*file_layers(stage), *chosen_layers(stage, dataset, configs, overrides)])
    return script(config, place_run(stage, config).folder, command([stage], dataset, configs, overrides))
