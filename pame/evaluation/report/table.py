"""A table of plain text, and its Markdown and LaTeX."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after \\, these would be read as its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "†": r"\dag{}", "±": r"$\pm$"}
    | {"Δ": r"$\Delta$", "‡": r"\ddag{}", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
)
# Brackets are markup only before a link's address, and an underscore only at the edge of a word.
_MARKDOWN = re.compile(r"[\\`*|<&~$]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Cell:
    text: str = ""
    details: tuple[str, ...] = ()  # in small type, a line each
    strong: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    findings: Sequence[str] = field(default_factory=list)
    glossary: Mapping[str, str] = field(default_factory=dict)  # what its columns mean
    folded: bool = False  # on the page, as it is long


def to_markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        lines = [
            [_markdown(name) for name in table.header],
            ["---", *["--:"] * (len(table.header) - 1)],
            *([_markdown_cell(cell) for cell in row] for row in table.rows),
        ]
        grid = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        blocks += [
            f"## {_markdown(table.title)}",
            _markdown(table.caption),
            grid,
            *map(_markdown, table.findings),
        ]
        if table.glossary:
            blocks.append(_list(f"{name}: {meaning}" for name, meaning in table.glossary.items()))
    if notes:
        blocks += ["## Notes", _list(notes)]
    return "\n\n".join(blocks) + "\n"


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_markdown(item)}" for item in items)


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def _markdown_cell(cell: Cell) -> str:
    text = f"**{_markdown(cell.text)}**" if cell.strong else _markdown(cell.text)
    return " ".join([text, *map(_markdown, cell.details)])


def to_latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}", *(f"% {' '.join(note.split())}" for note in notes)]
    for number, table in enumerate(tables, start=1):
        caption = " ".join([f"{table.title}.", table.caption, *table.findings])
        aligned = "l" + "r" * (len(table.header) - 1)
        lines += [
            "",
            *(f"% {name}: {meaning}" for name, meaning in table.glossary.items()),
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{_latex(caption)}}}",
            rf"\label{{tab:pame-{number}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{aligned}}}",
            r"\toprule",
            " & ".join(map(_latex, table.header)) + r" \\",
            r"\midrule",
            *(" & ".join(map(_latex_cell, row, aligned)) + r" \\" for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def _latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(_LATEX)
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", re.sub(r"^\(", "{(}", escaped))  # booktabs reads a leading (


def _latex_cell(cell: Cell, aligned: str) -> str:
    text = rf"\textbf{{{_latex(cell.text)}}}" if cell.strong else _latex(cell.text)
    if not cell.details:
        return text
    lines = [text, *(rf"\scriptsize {_latex(detail)}" for detail in cell.details)]
    return rf"\begin{{tabular}}[t]{{@{{}}{aligned}@{{}}}}" + r" \\ ".join(lines) + r"\end{tabular}"
