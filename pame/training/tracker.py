"""One W&B run for each PAME run, which can fail without stopping the training.

W&B cannot resume offline, and an outage leaves a gap. So each start sends all the steps that the W&B run
lacks, from a journal, and from `metrics.csv` for any time when W&B was off. An offline segment thus holds the
whole run so far.
"""

import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from pame.config import Config, flatten
from pame.errors import first_line
from pame.io.atomic import write_text
from pame.io.text import read_text
from pame.runs.run import Run
from pame.training.wandb_account import chosen_mode, client_settings
from pame.training.wandb_segment import Segment, end_client

log = logging.getLogger(__name__)


class Tracker:
    def __init__(self, run: Run, stage: str, config: Config) -> None:
        self.run, self.stage, self.config = run, stage, config
        self.journal = run.folder / "wandb" / "journal.jsonl"
        self.history: list[Mapping[str, Any]] = []
        self.segment: Segment | None = None

    @property
    def is_on(self) -> bool:
        return self.segment is not None

    def start(self, earlier: Sequence[Mapping[str, float]], step: int) -> None:
        """`earlier` has the rows of `metrics.csv` up to `step`, from which the run continues."""
        with self._surviving():
            self.history = sorted([*earlier, *self._journal_until(step)], key=lambda row: row["step"])
            mode, why = chosen_mode(self.config.wandb)
            if mode == "offline":
                self._go_offline(why)
            elif mode == "online":
                try:
                    log.info("W&B: %s", self._open(online=True).run.url)
                except Exception as error:  # the client raises many kinds
                    self._fall_back(f"it cannot be reached ({first_line(error)})")

    def log(self, row: Mapping[str, float], extras: Mapping[str, Any]) -> None:
        if not self.segment:
            return
        self.history.append({**row, **extras})
        self.segment.send(self.history[-1])
        # A full disk is reported by metrics.csv, and the user may have cleared out `wandb/`.
        with suppress(OSError), self.journal.open("a") as file:
            file.write(json.dumps(self.history[-1]) + "\n")

    def finish(self, summary: Mapping[str, Any] | None, mid_step: bool = False) -> None:
        """Without a summary, the run was cut short."""
        model = self.run.model if summary and self.config.wandb.upload_model else None
        with self._surviving():
            if self.segment and (failure := self.segment.finish(summary, model, mid_step)):
                offline = self._fall_back(f"it failed ({failure})")
                if failure := offline.finish(summary, model, mid_step):
                    raise RuntimeError(failure)

    def _fall_back(self, why: str) -> Segment:
        if not end_client():
            raise RuntimeError(why)
        return self._go_offline(why)

    def _go_offline(self, why: str) -> Segment:
        segment = self._open(online=False)
        log.info("W&B is offline, as %s. To upload this run later: %s", why, segment.sync_command)
        return segment

    def _open(self, online: bool) -> Segment:
        settings, record = self.config.wandb, self.run.read_record()
        self.journal.parent.mkdir(exist_ok=True)
        options = {
            "id": record["id"],
            "dir": self.run.folder,
            "project": settings.project or client_settings().project or "pame",
            "entity": settings.entity,
            "name": settings.name or os.environ.get("WANDB_NAME") or self.run.folder.resolve().name,
            "group": settings.group,
            "tags": settings.tags or None,
            "job_type": self.stage,
            # Dotted, as on the command line and in a sweep.
            "config": flatten(asdict(self.config)) | {"git_commit": record["git_commit"]} | self._parent(),
        }
        self.segment = segment = Segment(options, online, settings.timeout, settings.upload_model)
        for row in self.history:
            segment.send(row)
        # Synced after the newest, an older segment would overwrite it.
        for folder in self.journal.parent.glob(f"offline-run-*-{segment.run.id}*"):
            if not folder.samefile(segment.folder):
                shutil.rmtree(folder, ignore_errors=True)
        return segment

    def _parent(self) -> dict[str, str | None]:
        if not self.config.init_from:
            return {}
        parent = Run.holding(self.config.init_from)
        return {"parent.dir": str(parent.folder), "parent.id": parent.read_record().get("id")}

    def _journal_until(self, step: int) -> list[dict[str, Any]]:
        if not self.journal.exists():
            return []
        whole = read_text(self.journal).split("\n")[:-1]  # a kill may have cut the last line short
        kept = [line for line in whole if json.loads(line)["step"] <= step]
        write_text(self.journal, "".join(f"{line}\n" for line in kept))
        return [json.loads(line) for line in kept]

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("Warning: W&B failed (%s). %s has the figures.", first_line(error), self.run.metrics)
            self.segment = None
            end_client()
