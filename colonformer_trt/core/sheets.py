"""CSV files as spreadsheets save them."""

import csv
import io
from collections.abc import Callable
from pathlib import Path

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.files import read_text


def read_sheet(
    file: Path, is_header: Callable[[list[str]], object]
) -> tuple[list[str], dict[int, list[str]]]:
    """The header, or [] if there is none, and the rows below it by line, each as wide as it."""
    text = read_text(file)
    for delimiter in ",;\t":
        reader = csv.reader(
            io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        lines = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
        try:
            header = next(filter(is_header, lines), None)
        except csv.Error:  # it may be sound with another delimiter
            continue
        if header is None:
            continue
        rows, line = {}, reader.line_num
        try:
            for row in lines:
                line = reader.line_num
                if any(row[len(header) :]):
                    raise InputError(f"{file}, line {line}: more cells than headings.")
                rows[line] = row + [""] * (len(header) - len(row))
        except csv.Error as error:
            raise InputError(
                f"{file}, line {line + 1}: check its quotation marks ({error})."
            ) from None
        return header, rows
    return [], {}
