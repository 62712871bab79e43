"""Reading a report's page."""

import re
from html.parser import HTMLParser


class Page(HTMLParser):
    """Its tags, its text, and its tables as {first cell: {column: text}}."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.grids, self.in_cell = [], "", [], False
        self.feed(html)
        self.tables = [
            {r[0]: dict(zip([name.rstrip(" ↑↓") for name in head], r, strict=True)) for r in rest}
            for head, *rest in self.grids
        ]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "table":
            self.grids.append([])
        elif tag == "tr":
            self.grids[-1].append([])
        elif tag in ("td", "th"):
            self.grids[-1][-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self.in_cell:
            self.grids[-1][-1][-1] += data


def numbers(text):
    return [float(number) for number in re.findall(r"[-+]?\d+\.\d+", text)]
