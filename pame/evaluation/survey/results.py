"""Answers and the key -> the figures of a survey."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean

from pame.errors import UserError
from pame.evaluation.survey.answers import Answers, read_answers
from pame.evaluation.survey.checks import count_checks
from pame.evaluation.survey.key import SHEETS, Key, Question
from pame.evaluation.survey.statistics import Agreement, SignTest, agreement, mean_interval, sign_test
from pame.evaluation.survey.wording import ASPECTS, OPTIONS

Marks = dict[str, dict[str, int]]  # by item, then by rater

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rater:
    name: str
    answered: int  # cells
    blank: int
    checks_passed: int
    checks_answered: int
    failed: bool
    counted: bool


@dataclass(frozen=True)
class Rating:
    system: str
    aspect: str
    items: int
    mean: float  # of the items' means
    interval: tuple[float, float] | None
    agreement: Agreement
    sign_test: SignTest | None  # of the first system against this one


@dataclass(frozen=True)
class Choice:
    system: str
    against: str
    aspect: str
    votes: int
    win: float  # per cent of the votes, like the next two
    lose: float
    tie: float
    agreement: Agreement
    sign_test: SignTest


@dataclass(frozen=True)
class Results:
    systems: list[str]
    raters: list[Rater]
    ratings: list[Rating]
    choices: list[Choice]


def import_survey(folder: Path, sheets: Sequence[Path], keep_failed: bool) -> Results:
    key = Key.load(folder)
    answers = read_answers(key, sheets or [folder / SHEETS])
    names = dict.fromkeys(question.rater for question in key.questions)
    raters = [_rater(name, key, answers, keep_failed) for name in names]
    _warn(key, answers, raters)
    if not (counted := {rater.name for rater in raters if rater.counted}):
        raise UserError("All who answered failed the attention checks. To count them, add --keep-failed.")
    questions = [question for question in key.questions if question.rater in counted and not question.check]
    marks, votes = (_marks(questions, answers, task, key.systems[0]) for task in ("rating", "choice"))
    return Results(key.systems, raters, _ratings(key.systems, marks), _choices(key.systems, votes))


def _rater(name: str, key: Key, answers: Answers, keep_failed: bool) -> Rater:
    questions = [question for question in key.questions if question.rater == name]
    answered, checks = _answered(questions, answers), count_checks(questions, answers)
    counted = answered > 0 and (keep_failed or not checks.failed)
    blank = len(questions) * len(ASPECTS) - answered
    return Rater(name, answered, blank, checks.passed, checks.answered, checks.failed, counted)


def _answered(questions: Sequence[Question], answers: Answers) -> int:
    return sum((question.code, aspect) in answers for question in questions for aspect in ASPECTS)


def _warn(key: Key, answers: Answers, raters: Sequence[Rater]) -> None:
    for sheet, questions in key.sheets().items():
        if (answered := _answered(questions, answers)) < (cells := len(questions) * len(ASPECTS)):
            log.warning("%s has %d of its %d answers.", sheet, answered, cells)
    for rater in raters:
        if rater.failed:
            fate = "counts all the same" if rater.counted else "is left out. To count them, add --keep-failed"
            log.warning(
                "%s passed %d of %d attention checks, and %s.",
                *(rater.name, rater.checks_passed, rater.checks_answered, fate),
            )
        elif rater.answered and not rater.checks_answered:
            log.warning("%s answered no attention check, and counts unchecked.", rater.name)


def _marks(
    questions: Sequence[Question], answers: Answers, task: str, first: str
) -> dict[tuple[str, str], Marks]:
    """By system and aspect: its ratings or, for a choice, 1 where `first` beat it, -1 where it lost, or 0."""
    marks: dict[tuple[str, str], Marks] = defaultdict(dict)
    for question, aspect in product(questions, ASPECTS):
        if question.task != task or not (answer := answers.get((question.code, aspect))):
            continue
        if task == "rating":
            system, mark = question.systems[0], int(answer)
        else:
            side = question.systems.index(first)
            system, mark = question.systems[1 - side], {"AB"[side]: 1, "tie": 0}.get(answer, -1)
        marks[system, aspect].setdefault(question.item, {})[question.rater] = mark
    return marks


def _ratings(systems: Sequence[str], marks: dict[tuple[str, str], Marks]) -> list[Rating]:
    ratings = []
    lowest, *_, highest = OPTIONS["rating"]
    for system, aspect in product(systems, ASPECTS):
        if items := [list(by_rater.values()) for by_rater in marks[system, aspect].values()]:
            means = [fmean(item) for item in items]
            differences = _differences(marks[systems[0], aspect], marks[system, aspect])
            test = None if system == systems[0] else sign_test(differences)
            figures = (
                fmean(means),
                mean_interval(means, float(lowest), float(highest)),
                agreement(items),
                test,
            )
            ratings.append(Rating(system, aspect, len(items), *figures))
    return ratings


def _differences(first: Marks, other: Marks) -> list[list[int]]:
    """Within raters, or a strict rater's blank would look like a better reply."""
    items = (
        [mark - other[item][rater] for rater, mark in by_rater.items() if rater in other.get(item, {})]
        for item, by_rater in first.items()
    )
    return [differences for differences in items if differences]


def _choices(systems: Sequence[str], votes: dict[tuple[str, str], Marks]) -> list[Choice]:
    choices = []
    for other, aspect in product(systems[1:], ASPECTS):
        if items := [list(by_rater.values()) for by_rater in votes[other, aspect].values()]:
            cast = [vote for item in items for vote in item]
            win, lose, tie = (100 * cast.count(vote) / len(cast) for vote in (1, -1, 0))
            figures = len(cast), win, lose, tie, agreement(items), sign_test(items)
            choices.append(Choice(systems[0], other, aspect, *figures))
    return choices
