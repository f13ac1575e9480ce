"""Tables: as text for the terminal, reports and the manual, and as CSV, Markdown and LaTeX."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from colonformer_trt.core.files import atomic_file, check_output

MISSING = "–"


def figure_text(value: float | None, style: str) -> str:
    return MISSING if value is None else format(value, style)


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many leading columns are names
    marked: tuple[int, ...] = ()
    note: str = ""
    best: frozenset[tuple[int, int]] = frozenset()  # the rows and columns of cells to set in bold


TABLE_SUFFIXES = (".md", ".tex", ".csv")

_FORMULA_STARTS = ("=", "+", "-", "@")
_NAMED = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "<": "less",
    ">": "greater",
    "|": "bar",
}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"\\text{name}{{}}" for sign, name in _NAMED.items()}
    | {"–": "--"}
)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write UTF-8. None is an empty cell, and text that would run as a formula gets a leading '."""
    with (
        atomic_file(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


def write_table(table: TextTable, path: Path) -> None:
    """In the format that the suffix names."""
    check_output(path, TABLE_SUFFIXES)
    if path.suffix.lower() == ".csv":
        write_csv(path, table.header, (map(_as_number, row) for row in table.rows))
        return
    text = markdown(table) if path.suffix.lower() == ".md" else _latex(table)
    with atomic_file(path) as partial:
        partial.write_text(text + "\n", encoding="utf-8", errors="replace")


def markdown(table: TextTable) -> str:
    header, *rows = _cells(
        table, lambda text: re.sub(r"([\\`*_[\]<>|&$~])", r"\\\1", text), "**{}**"
    )
    rule = ["---" if column < table.labels else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _latex(table: TextTable) -> str:
    """It needs the package booktabs."""
    cells = _cells(table, lambda text: text.translate(_LATEX), r"\textbf{{{}}}")
    header, *rows = (
        "{}" * row[0].startswith(("[", "*")) + " & ".join(row) + r" \\" for row in cells
    )
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    lines = rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows
    return "\n".join((*lines, r"\bottomrule", r"\end{tabular}"))


def _cells(table: TextTable, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The header, and then the rows."""
    return [
        [
            (bold if (row, column) in table.best else "{}").format(escape(" ".join(cell.split())))
            for column, cell in enumerate(cells)
        ]
        for row, cells in enumerate([table.header, *table.rows], start=-1)
    ]


def _as_number(cell: str) -> object:
    """So that a spreadsheet can reckon with a signed figure."""
    return (
        None if cell == MISSING else Decimal(cell) if re.fullmatch(r"[+-]\d+\.\d+", cell) else cell
    )


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
