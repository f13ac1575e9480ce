"""Progress on stderr: a live bar on a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Protocol, TypeVar

T = TypeVar("T")

LOG_INTERVAL_SECONDS = 15


class Advance(Protocol):
    def __call__(self, steps: float = 1, detail: str = "") -> None: ...


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Advance]:
    """Yield `advance(steps=1, detail="")`. With no total, the display only shows activity."""
    if not sys.stderr.isatty():
        note(f"{description}...")
        yield _log_lines(description, total)
        return
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn() if total is None else bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[detail]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        task = display.add_task(description, total=total, detail="")
        yield lambda steps=1, detail="": display.update(task, advance=steps, detail=detail)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    if total is None and isinstance(items, Sized):
        total = len(items)
    with progress(description, total) as advance:
        for item in items:
            yield item
            advance()


def _log_lines(description: str, total: float | None) -> Callable[..., None]:
    done, last_line = 0.0, time.monotonic()

    def advance(steps: float = 1, detail: str = "") -> None:
        nonlocal done, last_line
        done += steps
        if time.monotonic() - last_line >= LOG_INTERVAL_SECONDS:
            last_line = time.monotonic()
            count = f"{done:.0f}" if total is None else f"{done:.0f}/{total:.0f}"
            note(f"{description}: {count} {detail}".rstrip())

    return advance
