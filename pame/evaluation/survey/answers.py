"""Returned rows -> answers. A row is known by its code alone, whatever its file, tab or place."""

import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from pame.errors import UserError
from pame.evaluation.survey.key import CODE_LENGTH, CODE_LETTERS, Key, Question
from pame.evaluation.survey.returned import find_sheets, read_rows
from pame.evaluation.survey.wording import ASPECTS, OPTIONS, REPLY_COLUMNS, letters
from pame.io.table import Row

CODE = re.compile(f"[{CODE_LETTERS}]{{{CODE_LENGTH}}}")

Answers = dict[tuple[str, str], str]  # code and aspect -> one of OPTIONS

log = logging.getLogger(__name__)


def read_answers(key: Key, paths: Sequence[Path]) -> Answers:
    questions = {question.code: question for question in key.questions}
    shown = {letters(reply) for question in key.questions for reply in question.replies}
    answers: Answers = {}
    sources: dict[tuple[str, str], str] = {}
    for path in find_sheets(paths):
        repeated = 0
        for row, question in _identify(path, questions):
            _check_replies(row, question, shown)
            for aspect in filter(row.cells.get, ASPECTS):
                cell, answer = (question.code, aspect), _answer(row, aspect, question.task)
                repeated += cell in answers
                sources.setdefault(cell, row.where)
                if answers.setdefault(cell, answer) != answer:
                    raise UserError(
                        f"{row.where}: {aspect} is {answer}, but {answers[cell]} for the same row of "
                        f"{question.sheet} at {sources[cell]}. Keep one version: a sheet is for one person."
                    )
        if repeated:
            log.warning("%s repeats %d answers that were read already. They count once.", path, repeated)
    if not answers:
        raise UserError(
            f"No answers in {', '.join(map(str, paths))}. Name the filled sheets, or their folder."
        )
    return answers


def _identify(path: Path, questions: Mapping[str, Question]) -> list[tuple[Row, Question]]:
    rows = [(row, row.cells["code"].upper()) for row in read_rows(path)]
    if not any(code in questions for _, code in rows):
        if any(CODE.fullmatch(code) for _, code in rows):
            raise UserError(f"{path} is a sheet of another survey. Import it with that survey's folder.")
        raise UserError(f"{path} has no row with a code. Restore the codes from the sheet as it was sent.")
    for row, code in rows:
        if code in questions:
            continue
        answered = any(row.cells[aspect] for aspect in ASPECTS)
        if CODE.fullmatch(code) or (answered and row.cells.get("conversation")):
            raise UserError(
                f"{row.where}: this survey has no code {code[:40]!r}. Restore the code from the sheet as it "
                "was sent, or delete the row."
            )
        log.warning("%s: ignoring this added row.", row.where)
    return [(row, questions[code]) for row, code in rows if code in questions]


def _check_replies(row: Row, question: Question, shown: set[str]) -> None:
    """Sorting only some of the columns would give each answer to another reply."""
    for column, sent in zip(REPLY_COLUMNS[question.task], question.replies, strict=True):
        if column not in row.cells or (found := letters(row.cells[column])) == letters(sent):
            continue
        if found and found in shown:
            raise UserError(
                f"{row.where}: the code {question.code} stands beside another reply than it was sent with. "
                "Undo the sorting or moving of single columns."
            )
        log.warning("%s: the text under %s was changed. Its answers count all the same.", row.where, column)


def _answer(row: Row, aspect: str, task: str) -> str:
    cell = row.cells[aspect]
    typed = unicodedata.normalize("NFKC", cell)  # East Asian keyboards type full-width characters
    typed = re.sub(r"(?<=\d)[.,]00?$", "", typed).casefold()
    for option in OPTIONS[task]:
        if typed == option.casefold():
            return option
    raise UserError(
        f"{row.where}: {aspect} is {cell[:40]!r}. Enter one of {', '.join(OPTIONS[task])}, or leave it "
        f"empty. The row's code is {row.cells['code']}."
    )
