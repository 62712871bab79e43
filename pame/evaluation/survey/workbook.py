"""A rater's questions -> the workbook to fill in."""

import io
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from pame.errors import needing_extra
from pame.evaluation.survey import wording
from pame.evaluation.survey.key import Question
from pame.evaluation.survey.wording import ASPECTS
from pame.io.atomic import replacing
from pame.io.replies import Context

with needing_extra("survey"):
    from openpyxl import Workbook
    from openpyxl.cell import Cell
    from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
    from openpyxl.worksheet.datavalidation import DataValidation
    from openpyxl.worksheet.worksheet import Worksheet

LINE_HEIGHT, TALLEST_ROW = 15, 409  # in points; the second is Excel's limit
MOST_TURNS, MOST_CHARACTERS = 8, 1000  # of a conversation, which then fits in a row
HEADER_ROW = 2
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

BOLD = Font(name="Calibri", size=11, bold=True)
WRAPPED = Alignment(wrap_text=True, vertical="top")
CENTRED = Alignment(horizontal="center", vertical="center")
YELLOW = PatternFill("solid", start_color="FFF9DB")
LINES = Border(*[Side("thin", color="BBBBBB")] * 4)


def write_workbook(path: Path, questions: Sequence[Question], contexts: Mapping[str, Context]) -> None:
    """The questions come first, as that is the tab which is saved as CSV."""
    book = Workbook()
    _fill_questions(book.active, questions, contexts)
    _fill_guide(book.create_sheet("Guide"), questions[0].task)
    for tab in book:
        _fit_page(tab)
    book.save(
        content := io.BytesIO()
    )  # a zip file that fails on disk leaves a traceback when it is collected
    with replacing(path) as partial:
        partial.write_bytes(content.getvalue())


def _fill_questions(tab: Worksheet, questions: Sequence[Question], contexts: Mapping[str, Context]) -> None:
    task = questions[0].task
    replies = wording.REPLY_COLUMNS[task]
    widths = {"code": 13, "conversation": 64} | dict.fromkeys(replies, 32) | dict.fromkeys(ASPECTS, 12)
    tab.title = questions[0].sheet
    tab.cell(1, 1, wording.TITLES[task])
    for column, (name, width) in enumerate(widths.items(), start=1):
        cell = tab.cell(HEADER_ROW, column, name.replace("_", " ").title())
        cell.font = BOLD
        tab.column_dimensions[cell.column_letter].width = width
    tab.freeze_panes = tab.cell(HEADER_ROW + 1, 1)

    options = wording.OPTIONS[task]
    allowed = DataValidation("list", f'"{",".join(options)}"', allow_blank=True)
    allowed.showErrorMessage = task == "rating"  # for a choice, Excel would refuse a in place of A
    allowed.error = f"Enter one of {', '.join(options)}."
    for row, question in enumerate(questions, start=HEADER_ROW + 1):
        texts = [question.code, _conversation(contexts[question.item]), *question.replies]
        for column, text in enumerate(texts, start=1):
            _put_text(tab.cell(row, column), text)
        for column in range(len(texts) + 1, len(widths) + 1):
            cell = tab.cell(row, column)
            cell.fill, cell.alignment, cell.border = YELLOW, CENTRED, LINES
    allowed.add(f"{tab.cell(HEADER_ROW + 1, len(widths) - len(ASPECTS) + 1).coordinate}:{cell.coordinate}")
    tab.add_data_validation(allowed)


def _put_text(cell: Cell, text: str) -> None:
    cell.value = NOT_IN_XML.sub("\ufffd", text)
    cell.data_type = "s"  # openpyxl takes =1 for a formula, and #N/A for an error
    cell.quotePrefix = text.startswith(tuple("=+-@"))  # so that it stays text if the rater enters the cell
    cell.alignment, cell.border = WRAPPED, LINES


def _conversation(context: Context) -> str:
    """Opens with a line free of separators, so that in a CSV its lines never look like whole rows."""
    lines = [f"{speaker}: {text}" if speaker else text for speaker, text in context[-MOST_TURNS:]]
    while len(lines) > 1 and sum(map(len, lines)) > MOST_CHARACTERS:
        del lines[0]
    return "\n".join(["(continued)" if len(lines) < len(context) else "(start)", *lines])


def _fill_guide(tab: Worksheet, task: str) -> None:
    rows = [("Task", wording.TASKS[task])]
    for aspect in ASPECTS:
        marks = f"\n{wording.MARKS[aspect]}" if task == "rating" else ""
        rows.append((aspect.title(), wording.QUESTIONS[aspect] + marks))
    rows.append(("Please", "\n".join(wording.RULES)))
    for row, (heading, text) in enumerate(rows, start=1):
        _put_text(tab.cell(row, 1), heading)
        _put_text(tab.cell(row, 2), text)
        tab.cell(row, 1).font = BOLD
    tab.column_dimensions["A"].width, tab.column_dimensions["B"].width = 13, 100


def _fit_page(tab: Worksheet) -> None:
    """LibreOffice does not make rows as high as their wrapped text by itself."""
    for number, cells in enumerate(tab.iter_rows(), start=1):
        lines = [
            _count_lines(cell.value, int(tab.column_dimensions[cell.column_letter].width))
            for cell in cells
            if cell.alignment.wrap_text
        ]
        tab.row_dimensions[number].height = min(LINE_HEIGHT * (max(lines, default=1) + 0.5), TALLEST_ROW)
    tab.page_setup.orientation, tab.page_setup.fitToHeight = "landscape", 0
    tab.sheet_properties.pageSetUpPr.fitToPage = True


def _count_lines(text: str, width: int) -> int:
    return sum(len(textwrap.wrap(line, width)) for line in text.split("\n"))
