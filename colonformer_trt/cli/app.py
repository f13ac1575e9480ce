"""What the commands share: error handling, exit codes and tables."""

import _thread
import io
import os
import signal
import sys
import threading
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from colonformer_trt.core.errors import CtrtError, InputError, is_out_of_memory
from colonformer_trt.core.progress import note

if TYPE_CHECKING:
    from colonformer_trt.report.table import TextTable

_INPUTS = "data", "calib", "groups", "labels", "model", "reference"
INTERRUPTED = 130


def run(command: Callable[..., object], arguments: Sequence[str] | None = None) -> None:
    """Run `command` as a program. It always ends with SystemExit."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command(context_settings={"help_option_names": ["-h", "--help"]})(command)
    program = typer.main.get_command(app)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be Unicode
    try:
        _refuse_repeats(program.params, sys.argv[1:] if arguments is None else arguments)
        with _output_last(), _imports_uninterrupted(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"warning: {message}")
            program(arguments)
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            note("Stopped.")
        raise
    except CtrtError as error:
        _fail(str(error), error.exit_code)
    except Exception as error:
        if is_out_of_memory(error):
            _fail("There is not enough memory. Use a smaller batch, frame or model.")
        if not isinstance(error, OSError):
            raise
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}")


def _fail(message: str, code: int = 2) -> NoReturn:
    note(f"error: {message}")
    sys.exit(code)


@contextmanager
def _output_last() -> Iterator[None]:
    """A reader that leaves early, as `head` does, must not cost a file or change the exit code."""
    if sys.stdout.isatty():
        yield
        return
    held = io.TextIOWrapper(io.BytesIO(), sys.stdout.encoding, "backslashreplace")
    try:
        with redirect_stdout(held):
            yield
    finally:
        held.seek(0)
        try:
            print(held.read(), end="", flush=True)
        except BrokenPipeError:  # Python would try again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _imports_uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C until an import has ended. A half-loaded PyTorch aborts, or fails later."""

    def interrupt(_signal: int, frame: FrameType | None) -> None:
        files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        if "<frozen importlib._bootstrap>" not in files:
            raise KeyboardInterrupt
        again = threading.Timer(0.02, _thread.interrupt_main)
        again.daemon = True
        again.start()

    in_main = threading.current_thread() is threading.main_thread()
    usual = in_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if usual:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        if usual:
            signal.signal(signal.SIGINT, signal.default_int_handler)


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
