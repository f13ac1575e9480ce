"""A table of text, which the terminal, the HTML reports and the manual each draw in their way."""

from typing import NamedTuple

MISSING = "–"


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many leading columns are names
    marked: tuple[int, ...] = ()
    note: str = ""
