"""`pame ablate`: a fine-tuning and its evaluation for each row and seed. What is done is not done again."""

import gc
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pame.config import Config, file_layers, flatten, merge, named_configs, override_layers
from pame.data_modules.corpora import open_corpus
from pame.data_modules.corpus import known_split
from pame.data_modules.selection import scored_dialogues
from pame.data_modules.streams import stream_names
from pame.dialogue import AUDIO, VISION
from pame.distributed import slurm
from pame.distributed.launchers import launcher_layout
from pame.errors import UserError
from pame.evaluation.evaluate import evaluate, is_current
from pame.evaluation.origin import Origin, dialogues_digest, labels_digest, scoring_settings
from pame.evaluation.shuffling import SIGNALS, NothingToShuffle
from pame.runs.run import Run
from pame.runs.settings import chosen_layers, features_config, place_run, training_config
from pame.training.prepare import prepare
from pame.training.stages import finetune

FULL = "full"
TABLE = (FULL, "no_personality", "no_vision", "no_personality_vision", "no_mask", "no_residual")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cell:
    row: str  # FULL, a config's name or file, or `no_` and a stream
    seed: int
    run: Run
    configs: list[str]
    overrides: list[str]


@dataclass
class Ablation:
    dataset: str
    configs: Sequence[str]
    overrides: Sequence[str]
    rows: Sequence[str]  # empty for the paper's
    seeds: Sequence[int]
    split: str
    root: Path | None

    def __post_init__(self) -> None:
        known_split(self.split)
        if launcher_layout():
            raise UserError("`ablate` starts its own ranks. Run it without torchrun or srun, or add --slurm.")
        for key in flatten(override_layers(self.overrides)[0][1]):
            if key == "seed" or key.startswith("run."):
                raise UserError(f"`ablate` sets {key} for each run. Use --seeds, and --dir for a new table.")
        self.chosen = chosen_layers("finetune", self.dataset, self.configs, self.overrides)
        self.common = merge([*file_layers("finetune"), *self.chosen])
        self.corpus = open_corpus(self.common.data)
        self.folder = self.root or Path("checkpoints", f"{self.corpus.name}-ablation")
        self.digests: dict[str, Origin] = {}  # of the dialogues that are scored, by the data's settings

    @cached_property
    def streams(self) -> list[str]:
        names = stream_names(self.corpus, self.corpus.read("train"), features_config(self.chosen))
        return [name for name in names if name not in self.common.model.without_streams]

    def run(self) -> list[Path]:
        """Returns the rows' folders."""
        cells = self._cells()
        for cell in cells:
            self._settle(cell)  # so that no mistake waits for hours
        for number, cell in enumerate(cells, start=1):
            log.info("Run %d of %d: %s", number, len(cells), cell.run.folder)
            if not cell.run.finished:
                finetune(self.dataset, *cell.overrides, configs=cell.configs)
                gc.collect()  # a Trainer is in cycles with its model, which holds the device's memory
            self._evaluate(cell)
        return list(dict.fromkeys(cell.run.folder.parent for cell in cells))

    def jobs(self, dry_run: bool) -> Iterator[str]:
        """One for each run that is not done. Yields its id, or in a dry run its script."""
        if slurm.ranks_of_job(self.common) > 1:
            raise UserError(
                "Each run of an ablation is a job with one GPU. Leave out slurm.nodes and slurm.gpus."
            )
        cells = [
            cell for cell in self._cells(read_corpus=not dry_run) if not self._is_done(cell, not dry_run)
        ]
        scripts = [slurm.script(self.common, cell.run.folder, self._command(cell)) for cell in cells]
        if dry_run:
            yield from scripts
            return
        settled = [self._settle(cell) for cell in cells]
        if settled:
            prepare(settled[0])
            self.corpus.read(self.split)
        for cell, script in zip(cells, scripts, strict=True):
            yield slurm.sbatch(script, cell.run.folder)

    def _cells(self, read_corpus: bool = True) -> list[Cell]:
        rows = list(dict.fromkeys(self.rows or TABLE))
        if not self.rows and self.common.model.chat_template:
            rows = [row for row in rows if row not in ("no_mask", "no_residual")]  # which it lacks
        if not self.rows and self.common.model.emotion_encoder and self.common.optim.reply_weight == 0:
            rows = [FULL, "no_vision"]  # the others change only the generator, which is not run
        if not self.rows and read_corpus:
            rows += [f"no_{name}" for name in self.streams if name != VISION]
            if VISION not in self.streams:
                rows = [row for row in rows if row not in ("no_vision", "no_personality_vision")]
                log.warning("With no clips or images, the vision rows would repeat others, and are left out.")
        names = {row: row if row in (FULL, *named_configs()) else Path(row).stem for row in rows}
        if len(set(names.values())) < len(rows):
            raise UserError("Two rows would have the same folder. Give their files different names.")
        cells = []
        for seed in dict.fromkeys(self.seeds):  # a whole table first, then more seeds of it
            for row, name in names.items():
                folder = self.folder / name / f"seed-{seed}"
                placing = [f"seed={seed}", f"run.dir={json.dumps(str(folder), ensure_ascii=False)}"]
                configs = [*self.configs]
                if row.startswith("no_") and (stream := row[3:]) != VISION and self._is_stream(stream):
                    without = [*self.common.model.without_streams, stream]
                    placing.append(f"model.without_streams={json.dumps(without, ensure_ascii=False)}")
                elif row != FULL:
                    configs.append(row)
                cells.append(Cell(row, seed, Run(folder), configs, [*self.overrides, *placing]))
        return cells

    def _is_stream(self, name: str) -> bool:
        """The corpus is read only if no config has this name."""
        return name == AUDIO or (f"no_{name}" not in named_configs() and name in self.streams)

    def _settle(self, cell: Cell) -> Config:
        config = training_config("finetune", self.dataset, cell.configs, cell.overrides)
        run = place_run("finetune", config)
        if run.config.exists() and (changes := run.changes(config)):
            raise UserError(f"{run.folder} has other settings: {changes}. Choose another --dir.")
        if not run.finished:
            run.check_available(config)
        return config

    def _evaluate(self, cell: Cell) -> None:
        """The controls come first, so that the plain figures mark the cell as done."""
        scoring = [f"decode.batch_size={self.common.decode.batch_size}"]
        if accelerator := self.common.trainer.get("accelerator"):
            scoring.append(f"trainer.accelerator={accelerator}")
        if self._is_done(cell):
            return
        signals = [*SIGNALS, *(name for name in self.streams if name != VISION)]
        for signal in (*(signals if cell.row == FULL else ()), None):
            if not is_current(cell.run.folder, self.split, signal, self._wanted(cell)):
                try:
                    evaluate(cell.run.folder, *scoring, split=self.split, shuffle=signal)
                except NothingToShuffle as reason:
                    log.info("%s", reason)

    def _is_done(self, cell: Cell, read_corpus: bool = True) -> bool:
        if not cell.run.finished:
            return False
        stored = (cell.run.folder / self.split).glob("shuffled-*") if cell.row == FULL else ()
        signals = [None, *(path.name.removeprefix("shuffled-") for path in stored)]
        wanted = self._wanted(cell, read_corpus)
        return all(is_current(cell.run.folder, self.split, signal, wanted) for signal in signals)

    def _wanted(self, cell: Cell, read_corpus: bool = True) -> Origin:
        """The run's own settings, on the corpus as it is now."""
        config = merge(cell.run.settings())
        if (key := repr(config.data)) not in self.digests and read_corpus:
            dialogues = scored_dialogues(open_corpus(config.data, media=False), self.split, config.data)
            self.digests[key] = Origin(dialogues=dialogues_digest(dialogues), labels=labels_digest(dialogues))
        settings = scoring_settings(config) | {"model.system_prompt": config.model.system_prompt}
        return replace(self.digests.get(key, Origin()), settings=settings)

    def _command(self, cell: Cell) -> list[str]:
        options = [
            f"--rows={cell.row}",
            f"--seeds={cell.seed}",
            f"--split={self.split}",
            f"--dir={self.folder}",
        ]
        return slurm.command(["ablate", *options], self.dataset, self.configs, self.overrides)
