"""Tables: as text for the terminal, reports and the manual, and as CSV for spreadsheets."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from colonformer_trt.core.files import atomic_file

MISSING = "–"


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many leading columns are names
    marked: tuple[int, ...] = ()
    note: str = ""


_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8. None is an empty cell, and text that would run as a formula gets a leading '."""
    with (
        atomic_file(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
