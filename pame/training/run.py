"""A run's folder: what is in it, and when training may write there."""

import json
import logging
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pame.config import Config, Layer, file_layers, flatten, merge, to_yaml
from pame.dialogue import SPLITS
from pame.errors import UserError
from pame.files.atomic import write_text
from pame.files.versioned import read_versioned
from pame.model.bundle import find_model, read_manifest
from pame.vision.encoder import Recipe

FORMAT = 1
_CURE = "Choose another run.dir, or add run.overwrite=true to replace it."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    folder: Path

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
    def replaced(self) -> Path:
        return self.folder / "replaced-run"

    @property
    def finished(self) -> bool:
        return self.record.exists() and read_versioned(self.record, FORMAT).get("finished", False)

    def settings(self) -> list[Layer]:
        read_versioned(self.record, FORMAT)
        return file_layers(str(self.config))

    def check_free_for(self, config: Config) -> None:
        """Refuse a folder where training would destroy something that the user has not given up."""
        if not self.record.exists():
            if self.folder.is_file() or any(path.exists() for path in self._contents()):
                raise UserError(
                    f"{self.folder} holds files that are not a PAME run's. Choose another run.dir."
                )
        elif config.run.overwrite:
            return
        elif self.finished:
            raise UserError(f"{self.folder} holds a finished run. {_CURE}")
        elif (self.checkpoint.exists() or self.model.exists()) and (changes := self._changes(config)):
            raise UserError(f"{self.folder} holds an unfinished run with other settings: {changes}. {_CURE}")

    def continues(self, config: Config, vision: Recipe | None) -> bool:
        """Whether training picks up at the checkpoint. Equal settings are not enough: clips may have
        arrived, or the encoder's files may have changed."""
        if self.finished or not self.checkpoint.exists() or self._changes(config):
            return False
        recipe = vision and asdict(vision)
        if not find_model(self.folder) or read_manifest(self.folder)[1].get("vision") == recipe:
            return True
        if config.run.overwrite:
            return False
        raise UserError(
            f"{self.folder} holds an unfinished run that had other pictures or another encoder. {_CURE}"
        )

    def begin(self, config: Config, continuing: bool) -> None:
        if config.run.overwrite and not continuing and self.model.exists() and not self.replaced.exists():
            log.info("The earlier run waits in %s until this one is finished.", self.replaced)
            self.replaced.mkdir()
            for path in (*self._contents(), self.record):
                if path.exists():
                    path.rename(self.replaced / path.name)
        # Figures would describe weights that are about to change.
        for path in self._results() if continuing else self._contents():
            _remove(path)
        self._write_record(finished=False)
        # Saved, the permission would pass to every run that reuses the file.
        write_text(self.config, to_yaml(replace(config, run=replace(config.run, overwrite=False))))

    def finish(self, summary: dict[str, Any]) -> None:
        self._write_record(finished=True, **summary)
        if (self.replaced / self.record.name).exists():
            _remove(self.replaced)

    def warn_if_unfinished(self) -> None:
        if self.record.exists() and not self.finished:
            log.warning("Warning: %s is unfinished, so this uses its best weights so far.", self.folder)

    def _write_record(self, **record: Any) -> None:
        write_text(self.record, json.dumps({"format": FORMAT} | record, indent=2) + "\n")

    def _contents(self) -> list[Path]:
        return [self.config, self.metrics, self.checkpoint, self.model, self.trained_on, *self._results()]

    def _results(self) -> list[Path]:
        return [self.folder / split for split in SPLITS]

    def _changes(self, config: Config) -> str:
        old, new = flatten(asdict(merge(self.settings()))), flatten(asdict(config))
        keys = [key for key in old | new if not key.startswith("run.") and old.get(key) != new.get(key)]
        return "; ".join(f"{key} was {old.get(key)} and is now {new.get(key)}" for key in keys)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
