"""A run's folder: what is in it, and when training may write there."""

import json
import logging
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pame.config import Config, Layer, file_layers, flatten, merge, to_yaml
from pame.dialogue import SPLITS, VISION
from pame.errors import UserError
from pame.features.stream import Senses
from pame.io.atomic import write_text
from pame.io.versioned import read_versioned
from pame.runs.migrations import migrate_record, predates_streams
from pame.runs.model_files import find_model
from pame.runs.provenance import git_commit
from pame.runs.saved_model import read_manifest, read_senses

FORMAT = 2
_CURE = "Choose another run.dir, or add run.overwrite=true to replace it."
# These say where and how the work is done and watched, so a run continues under other values.
_MAY_CHANGE = re.compile(
    r"(run|checkpoint|hardware|wandb|slurm)\..*|decode\.batch_size|data\.cut_long_turns"
    r"|vision\.(store|batch_size|workers|lavis_python)"
    r"|trainer\.(accelerator|devices|num_nodes|strategy|accumulate_grad_batches|enable_progress_bar"
    r"|log_every_n_steps)"
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    folder: Path

    @staticmethod
    def holding(path: str) -> "Run":
        """`path` is a run or its `model/` folder."""
        return Run(Path(path).parent if Path(path).name == "model" else Path(path))

    @property
    def record(self) -> Path:
        return self.folder / "run.json"

    @property
    def config(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.csv"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "last.ckpt"

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def trained_on(self) -> Path:
        return self.folder / "trained_on.txt"

    @property
    def given_dialogues(self) -> Path:
        return self.folder / "given-dialogues"

    @property
    def replaced(self) -> Path:
        return self.folder / "replaced-run"

    @property
    def finished(self) -> bool:
        return self.read_record().get("finished", False)

    def read_record(self) -> dict[str, Any]:
        return migrate_record(read_versioned(self.record, FORMAT)) if self.record.exists() else {}

    def settings(self) -> list[Layer]:
        read_versioned(self.record, FORMAT)
        return file_layers(str(self.config))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only launch in this folder. The system frees the lock of one that dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(
                f"Another process is training in {self.folder}. Stop it first, or choose another run.dir."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def check_available(self, config: Config) -> None:
        """An early look, which holds nothing afterwards and writes to no new folder."""
        with self.locked() if self.record.exists() else nullcontext():
            self.check_free_for(config)

    def check_free_for(self, config: Config) -> None:
        """Refuse a folder where training would destroy something that the user has not given up."""
        if file := next((path for path in (self.folder, *self.folder.parents) if path.is_file()), None):
            raise UserError(f"{file} is a file, not a folder. Choose another run.dir.")
        if not self.record.exists():
            if any(path.exists() for path in self._contents()):
                raise UserError(
                    f"{self.folder} holds files that are not a PAME run's. Choose another run.dir."
                )
        elif config.run.overwrite:
            return
        elif self.finished:
            raise UserError(f"{self.folder} holds a finished run. {_CURE}")
        elif self._has_weights() and (changes := self.changes(config)):
            raise UserError(f"{self.folder} holds an unfinished run with other settings: {changes}. {_CURE}")

    def was_begun_with(self, config: Config) -> bool:
        """Whether it is unfinished, and has these settings."""
        return self.record.exists() and self.config.exists() and not (self.finished or self.changes(config))

    def continues(self, config: Config, senses: Senses | None, data: str, module: str | None) -> bool:
        """Whether training picks up where it was. Equal settings are not enough: clips may have arrived, or
        the files of the corpus or the encoder may have changed."""
        if not self.was_begun_with(config):
            return False
        cure = _CURE
        if senses and predates_streams(self.settings()) and (unread := senses.widths.keys() - {VISION}):
            change = "began before PAME read sound and features"
            without = ",".join(sorted({*unread, *config.model.without_streams}))
            cure = f"To continue it, add model.without_streams=[{without}]."
        elif find_model(self.folder) and read_senses(read_manifest(self.folder)[1]) != senses:
            change = "had other pictures, sound or features, or another encoder"
        elif (record := self.read_record())["data"] not in (data, None):
            change = "read other dialogues, labels or streams: the corpus has changed since"
        elif record["module"] != module:
            change = f"was trained by {record['module'] or 'the usual module'}"
        else:
            return True
        if config.run.overwrite or not self._has_weights():
            return False
        raise UserError(f"{self.folder} holds an unfinished run that {change}. {cure}")

    def begin(self, config: Config, continuing: bool, precision: str, **facts: Any) -> None:
        before = self.read_record() if continuing else {}
        if (used := before.get("precision") or precision) != precision:
            log.warning("Warning: the run began in %s, and continues in %s on this device.", used, precision)
        if config.run.overwrite and not continuing and self.model.exists() and not self.replaced.exists():
            log.info("The earlier run waits in %s until this one is finished.", self.replaced)
            self.replaced.mkdir()
            for path in (*self._contents(), self.record):
                if path.exists():
                    path.rename(self.replaced / path.name)
        # Figures would describe weights that are about to change.
        for path in self._results() if continuing else self._contents():
            _remove(path)
        for path in (*self.folder.glob(".*.partial"), *self.model.glob(".*")):
            log.warning("Warning: a save was cut short, and left %s. What was saved before is whole.", path)
            _remove(path)
        name = before.get("id") or os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)  # a sweep's own
        self._write_record(finished=False, id=name, git_commit=git_commit(), precision=precision, **facts)
        # Saved, the permission would pass to every run that reuses the file.
        write_text(self.config, to_yaml(replace(config, run=replace(config.run, overwrite=False))))

    def finish(self, summary: dict[str, Any]) -> None:
        self._write_record(**self.read_record() | {"finished": True} | summary)
        if (self.replaced / self.record.name).exists():
            _remove(self.replaced)

    def warn_if_unfinished(self) -> None:
        if self.record.exists() and not self.finished:
            log.warning("Warning: %s is unfinished, so this uses its best weights so far.", self.folder)

    def _write_record(self, **record: Any) -> None:
        write_text(self.record, json.dumps({"format": FORMAT} | record, indent=2) + "\n")

    def _has_weights(self) -> bool:
        return self.checkpoint.exists() or self.model.exists()

    def _contents(self) -> list[Path]:
        inputs = [self.config, self.trained_on, self.given_dialogues]
        return [*inputs, self.metrics, self.checkpoint, self.model, *self._results()]

    def _results(self) -> list[Path]:
        return [self.folder / split for split in SPLITS]

    def changes(self, config: Config) -> str:
        """How settings that decide the result differ from the run's. Empty if they do not."""
        old, new = deciding_settings(merge(stored := self.settings())), deciding_settings(config)
        if predates_streams(stored):
            old["model.without_streams"] = new["model.without_streams"]
        keys = [key for key in old | new if old.get(key) != new.get(key)]
        return "; ".join(f"{key} was {old.get(key)} and is now {new.get(key)}" for key in keys)


def newest_run(root: Path) -> Path:
    """The dialogue model under `root` that was last to finish."""
    for record in sorted(root.rglob("run.json"), key=lambda path: -path.stat().st_mtime):
        run = Run(record.parent)
        if run.folder.name != run.replaced.name and find_model(run.folder) and run.finished:
            return run.folder
    raise UserError(
        f"There is no finished run in {root}. Name one, or train one with `make demo` or `pame demo`."
    )


def deciding_settings(config: Config) -> dict[str, Any]:
    return {key: value for key, value in flatten(asdict(config)).items() if not _MAY_CHANGE.fullmatch(key)}


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
