"""A survey's figures as tables for the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Column, Table
from rich.text import Text

from pame.evaluation.survey.results import Choice, Rater, Rating, Results
from pame.evaluation.survey.statistics import Agreement, SignTest

UNDEFINED = "n/a"


def result_tables(results: Results) -> list[Table]:
    first = results.systems[0]
    tables = [
        _table(
            "Raters",
            ("rater", "status", "answered", "blank", "checks passed"),
            map(_rater_row, results.raters),
        ),
        _table(
            f"Ratings. Won-lost counts the items where {first} was rated higher and lower.",
            ("system", "aspect", "items", "mean", "95% interval", "kappa (n)", "won-lost", "p"),
            map(_rating_row, results.ratings),
        ),
        _table(
            f"Choices of {first}, in % of votes. Won-lost counts items.",
            ("against", "aspect", "win", "lose", "tie", "kappa (n)", "won-lost", "p"),
            map(_choice_row, results.choices),
        ),
    ]
    return [table for table in tables if table.row_count]


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    columns = (
        Column(name, justify="left" if place < 2 else "right", overflow="fold", no_wrap=place > 0)
        for place, name in enumerate(header)
    )
    table = Table(*columns, title=Text(title), title_justify="left", box=box.SIMPLE, padding=(0, 0, 0, 1))
    for row in rows:
        table.add_row(*map(Text, row))  # a system's name is no markup
    return table


def _rater_row(rater: Rater) -> list[str]:
    status = ("failed, " if rater.failed else "") + ("counted" if rater.counted else "left out")
    checks = f"{rater.checks_passed} of {rater.checks_answered}"
    status = status if rater.answered else "no answers"
    return [rater.name, status, str(rater.answered), str(rater.blank), checks]


def _rating_row(rating: Rating) -> list[str]:
    interval = "{:.2f} to {:.2f}".format(*rating.interval) if rating.interval else UNDEFINED
    figures = [str(rating.items), f"{rating.mean:.2f}", interval, _kappa(rating.agreement)]
    return [rating.system, rating.aspect, *figures, *_test(rating.sign_test)]


def _choice_row(choice: Choice) -> list[str]:
    shares = [f"{share:.1f}" for share in (choice.win, choice.lose, choice.tie)]
    return [choice.against, choice.aspect, *shares, _kappa(choice.agreement), *_test(choice.sign_test)]


def _kappa(agreement: Agreement) -> str:
    return UNDEFINED if agreement.kappa is None else f"{agreement.kappa:z.2f} ({agreement.items})"


def _test(test: SignTest | None) -> list[str]:
    if test is None:
        return ["", ""]
    p = UNDEFINED if test.p is None else "<0.001" if test.p < 0.001 else f"{test.p:.3f}"
    return [f"{test.items_won}-{test.items_lost}", p]
