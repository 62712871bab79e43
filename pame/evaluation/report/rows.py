"""The command's arguments -> the rows of the report."""

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path

from pame.dialogue import SPLITS
from pame.errors import MissingColumn, UserError, suggest
from pame.evaluation.origin import METRICS, PRECISION, UNRECORDED, Origin
from pame.evaluation.report.evaluation import Evaluation, read_numbers
from pame.evaluation.report.resampling import Measure
from pame.io.hub import refuse_run_without_model
from pame.io.paths import with_home
from pame.io.replies import SystemReply, read_replies
from pame.runs.model_files import model_digest


@dataclass
class Row:
    """One system: a run, the runs of several seeds, a baseline or a file."""

    name: str
    seeds: list[Evaluation]
    runs: list[Path] = field(default_factory=list)  # a folder for each seed; none for a file
    notes: list[str] = field(default_factory=list)
    # By signal: shuffled, and the same seeds plain.
    controls: dict[str, tuple["Row", "Row"]] = field(default_factory=dict)
    human: bool = False  # the references themselves

    @property
    def replies(self) -> list[SystemReply]:
        """Of its first seed."""
        return self.seeds[0].replies

    def measures(self, key: str) -> list[Measure]:
        """One for each seed, or none if any lacks it."""
        found = [seed.measures[key] for seed in self.seeds if key in seed.measures]
        return found if len(found) == len(self.seeds) else []

    def values(self, key: str) -> list[float]:
        found = [value for seed in self.seeds if (value := seed.value(key)) is not None]
        return found if len(found) == len(self.seeds) else []

    def training_seconds(self) -> list[float]:
        records = [read_numbers(run / "run.json") for run in self.runs if (run / "run.json").exists()]
        seconds = [record["seconds"] for record in records if "seconds" in record]
        return seconds or self.values("training_seconds")  # of a baseline, which has no run


def read_rows(
    arguments: Sequence[str], split: str, reference: str | None, columns: Mapping[str, str]
) -> tuple[list[Row], Row]:
    """The rows, and the reference among them. It comes first if `arguments` lacks it.

    Each is PATH or NAME=PATH. `columns` has the column of each field that the files call otherwise.
    """
    if split not in SPLITS:
        raise UserError(f"--split is '{split}'. {suggest(split, SPLITS)}")
    given: dict[str, tuple[str, Path]] = {}
    for name, path in map(_named, arguments):
        if os.path.realpath(path) in given:
            raise UserError(f"{path} is given twice. Name each run once.")
        given[os.path.realpath(path)] = name, path
    by_name = dict(zip(_names(given.values()), given.values(), strict=True))
    wanted = _named(reference or arguments[0])
    if (named := by_name.get(reference or "")) and (named[0] or not wanted[1].exists()):
        wanted = named  # a path goes before a name that the user did not choose
    if (chosen := os.path.realpath(wanted[1])) not in given:
        given = {chosen: wanted} | given
    paths, names = [path for _, path in given.values()], _names(given.values())
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"Two rows are named {twice[0]}. Give each its own name, as NAME=PATH.")
    files = _read_files([path for path in paths if path.exists() and not path.is_dir()], columns)
    rows = [
        replace(files[path], name=name) if path in files else _row(name, path, split)
        for name, path in zip(names, paths, strict=True)
    ]
    return rows, rows[list(given).index(chosen)]


def _named(argument: str) -> tuple[str, Path]:
    """A path may have = in it too, as a sweep's `lr=0.1` has."""
    name, _, path = argument.partition("=")
    is_named = path and with_home(path).exists() and not os.path.lexists(argument)
    return (name.strip(), with_home(path)) if is_named else ("", Path(argument))


def _read_files(paths: Sequence[Path], columns: Mapping[str, str]) -> dict[Path, Row]:
    """A file may lack some of the `columns`, but one that every file lacks is misspelt."""
    rows, unused = {}, set(columns)
    for path in paths:
        replies, used = _read_file(path, columns)
        lacking = ", ".join(columns[field] for field in columns if field not in used)
        notes = [f"It has no column {lacking}, and is read by PAME's own names."] if lacking else []
        rows[path], unused = Row("", [Evaluation(path, replies=replies)], notes=notes), unused - {*used}
    if paths and unused:
        read_replies(paths[0], columns)  # which names what is missing
    return rows


def _read_file(path: Path, columns: Mapping[str, str]) -> tuple[list[SystemReply], Collection[str]]:
    """By as many of the `columns` as it has, and the fields of those."""
    faults = []
    for count in range(len(columns), -1, -1):
        for fields in combinations(columns, count):
            try:
                return read_replies(path, {field: columns[field] for field in fields}), fields
            except MissingColumn as error:
                faults.append(error)
    raise faults[0]


def _names(given: Collection[tuple[str, Path]]) -> list[str]:
    """Each one's own, or else the shortest end of its path that tells it from the others."""
    parts = [Path(os.path.normpath(path.absolute())).parts for _, path in given]

    def name(own: tuple[str, ...]) -> str:
        ends = (own[-length:] for length in range(1, len(own) + 1))
        return "/".join(next((e for e in ends if sum(p[-len(e) :] == e for p in parts) == 1), own))

    return [chosen or name(own) for (chosen, _), own in zip(given, parts, strict=True)]


def _row(name: str, path: Path, split: str) -> Row:
    if not path.exists():
        raise UserError(f"There is no {path}. Name a run's folder, or a file of replies.")
    runs = sorted((run for run in path.glob("seed-*") if run.is_dir()), key=lambda r: (len(r.name), r.name))
    if (path / split / METRICS).exists() or not runs:
        runs = [path]
    faults = {run: _fault(run, split) for run in runs}
    done = [run for run in runs if not faults[run]]
    if not done:
        raise UserError(faults[runs[0]])
    row = Row(name, [Evaluation.load(run / split) for run in done], done)
    _require_alike(row.seeds)
    row.notes += [f"{run.name} is left out. {faults[run]}" for run in runs if run not in done]
    for run, seed in zip(done, row.seeds, strict=True):
        if "ppl" in seed.recorded and "ppl" not in seed.measures:
            row.notes.append(
                "Without a ledger, its perplexities and emotion figures have no intervals or tests, and it "
                f"has no confusion matrix. To get them, run: {_evaluate(run, split)}"
            )
        if seed.origin.weights and not (seed.origin.base or model_digest(run)):
            row.notes.append(f"The weights that were evaluated are no longer in {run}.")
    row.controls = _controls(row)
    shuffled = (seed for control, _ in row.controls.values() for seed in control.seeds)
    unchecked = [seed.path for seed in (*row.seeds, *shuffled) if not seed.origin.weights]
    if unchecked and not row.seeds[0].is_majority_class:
        row.notes.append(
            f"The figures in {', '.join(map(str, unchecked))} are unchecked. {UNRECORDED} To be sure, "
            "evaluate again."
        )
    return row


def _fault(run: Path, split: str) -> str:
    """Why it has no figures to show. Empty if it has some."""
    if not (path := run / split / METRICS).exists():
        try:
            refuse_run_without_model(run)
        except UserError as error:
            return str(error)
        return f"There is no {path}. {_cure(run, split)}"
    if Origin.of(path).is_stale(run):
        return f"{path} is of other weights than {run} has now. Run: {_evaluate(run, split)}"
    return ""


def _evaluate(run: Path, split: str) -> str:
    return shlex.join(["pame", "evaluate", str(run), "--split", split])


def _cure(folder: Path, split: str) -> str:
    if (folder / METRICS).exists():
        return "Name the run's folder, not that of its split, and choose the split with --split."
    if folder.name == "model" and (folder.parent / "run.json").exists():
        return f"Name the run's folder, {folder.parent}."
    if any(folder.glob("*/seed-*")):
        return f"For an ablation, name its rows: {folder}/*"
    others = [other for other in SPLITS if (folder / other / METRICS).exists()]
    return f"{f'Add --split {others[-1]}, or run' if others else 'Run'}: {_evaluate(folder, split)}"


def _require_alike(seeds: Sequence[Evaluation]) -> None:
    first = seeds[0]
    for seed in seeds[1:]:
        shared = first.measures.keys() & seed.measures.keys()
        if not all(seed.measures[key].pairs_with(first.measures[key]) for key in shared):
            raise UserError(
                f"{first.path} and {seed.path} were scored on different items, so they cannot be averaged. "
                "Evaluate them alike, or name each run on its own."
            )
        settings = {
            key: value for key, value in seed.origin.settings.items() if key not in ("seed", PRECISION)
        }
        if conflicts := Origin(settings=settings).conflicts(first.origin):
            raise UserError(
                f"{seed.path} has {', '.join(conflicts)} as {first.path} has, so they cannot be averaged. "
                "Evaluate them alike, or name each run on its own."
            )


def _controls(row: Row) -> dict[str, tuple[Row, Row]]:
    controls: dict[str, tuple[Row, Row]] = {}
    for seed in row.seeds:
        for metrics in sorted(seed.path.glob(f"shuffled-*/{METRICS}")):
            signal = metrics.parent.name.removeprefix("shuffled-")
            if conflicts := Origin.of(metrics).conflicts(seed.origin):
                command = f"{_evaluate(seed.path.parent, seed.path.name)} --shuffle {shlex.quote(signal)}"
                row.notes.append(
                    f"{metrics.parent} is left out, as it differs from the plain figures in more than the "
                    f"shuffle: it has {', '.join(conflicts)}. With their settings, run: {command}"
                )
                continue
            shuffled, plain = controls.setdefault(signal, (Row(row.name, []), Row(row.name, [])))
            shuffled.seeds.append(Evaluation.load(metrics.parent))
            plain.seeds.append(seed)
    for signal, (shuffled, _) in controls.items():
        _require_alike(shuffled.seeds)
        if len(shuffled.seeds) < len(row.seeds):
            row.notes.append(
                f"The {signal} control covers {len(shuffled.seeds)} of its {len(row.seeds)} seeds."
            )
    return controls
