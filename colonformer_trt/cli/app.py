"""What the commands share: error handling, exit codes and tables."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import typer

from colonformer_trt.core.errors import CtrtError, InputError

if TYPE_CHECKING:
    from colonformer_trt.report.table import TextTable

_INPUTS = "data", "calib", "labels", "model", "reference"


def run(command: Callable[..., None], arguments: Sequence[str] | None = None) -> None:
    """Run `command` as a program. It always ends with SystemExit."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command(context_settings={"help_option_names": ["-h", "--help"]})(command)
    program = typer.main.get_command(app)
    try:
        _refuse_repeats(program.params, sys.argv[1:] if arguments is None else arguments)
        program(arguments)
    except CtrtError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"error: {where}{error.strerror or error}", file=sys.stderr)
        sys.exit(2)


def _refuse_repeats(options: Iterable[Any], arguments: Sequence[str]) -> None:
    """The parser keeps an option's last value, which for these would drop the others unseen."""
    given = Counter(argument.partition("=")[0] for argument in arguments)
    for option in options:
        if option.name in _INPUTS and not option.multiple and given[option.opts[0]] > 1:
            raise InputError(f"Give {option.opts[0]} only once.")


def print_tables(tables: Iterable["TextTable"]) -> None:
    for table in tables:
        print_table(table.header, table.rows, f"\n{table.title}", table.labels)
        if table.note:
            print(table.note)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", labels: int = 1
) -> None:
    """Print to stdout. Cells are plain text, and are never cut short."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < labels else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    if title:
        print(title)
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)


def print_facts(facts: Iterable[tuple[str, object]]) -> None:
    """Print labelled lines to stdout."""
    for label, value in facts:
        print(f"{label:<12}{value}")
