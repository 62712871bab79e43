"""A run's folder: what is in it, and when training may write there."""

import json
import shutil
from dataclasses import asdict, dataclass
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
    def finished(self) -> bool:
        return self.record.exists() and read_versioned(self.record, FORMAT).get("finished", False)

    def settings(self) -> list[Layer]:
        read_versioned(self.record, FORMAT)
        return file_layers(str(self.config))

    def check_free_for(self, config: Config) -> None:
        """Refuse a folder where training would destroy something that the user has not given up."""
        cure = "Choose another run.dir, or add run.overwrite=true to replace it."
        if not self.record.exists():
            if self.folder.is_file() or any(path.exists() for path in self._contents()):
                raise UserError(
                    f"{self.folder} holds files that are not a PAME run's. Choose another run.dir."
                )
        elif config.run.overwrite:
            return
        elif self.finished:
            raise UserError(f"{self.folder} holds a finished run. {cure}")
        elif (self.checkpoint.exists() or self.model.exists()) and (changes := self._changes(config)):
            raise UserError(f"{self.folder} holds an unfinished run with other settings: {changes}. {cure}")

    def check_same_pictures(self, config: Config, vision: Recipe | None) -> None:
        """Equal settings are not enough: clips may have arrived, or the encoder's files may have changed."""
        if config.run.overwrite or not (self.checkpoint.exists() and find_model(self.folder)):
            return
        if read_manifest(self.folder)[1].get("vision") != (vision and asdict(vision)):
            raise UserError(
                f"{self.folder} holds an unfinished run that had other pictures, or another vision encoder. "
                "Choose another run.dir, or add run.overwrite=true to replace it."
            )

    def begin(self, config: Config) -> None:
        if config.run.overwrite or not self.checkpoint.exists():
            for path in self._contents():
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
        self._write_record(finished=False)
        write_text(self.config, to_yaml(config))

    def finish(self, summary: dict[str, Any]) -> None:
        self._write_record(finished=True, **summary)

    def _write_record(self, **record: Any) -> None:
        write_text(self.record, json.dumps({"format": FORMAT} | record, indent=2) + "\n")

    def _contents(self) -> list[Path]:
        return [self.config, self.metrics, self.checkpoint, self.model, *(self.folder / s for s in SPLITS)]

    def _changes(self, config: Config) -> str:
        old, new = flatten(asdict(merge(self.settings()))), flatten(asdict(config))
        keys = [key for key in old | new if not key.startswith("run.") and old.get(key) != new.get(key)]
        return "; ".join(f"{key} was {old.get(key)} and is now {new.get(key)}" for key in keys)
