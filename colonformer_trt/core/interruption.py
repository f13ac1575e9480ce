"""Ending a run in good order when it is told to stop."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_STOPS = [kind for kind in signal.Signals if kind.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def interruption(stops: Iterable[signal.Signals] = _STOPS) -> Iterator[threading.Event]:
    """Turn a first Ctrl-C, SIGTERM or hang-up into a request, which the caller acts on."""
    asked = threading.Event()
    on_main = threading.current_thread() is threading.main_thread()
    kinds = [kind for kind in stops if on_main and not _under_nohup(kind)]
    previous = {kind: signal.getsignal(kind) for kind in kinds}

    def restore() -> None:
        for kind, handler in previous.items():
            signal.signal(kind, handler)

    def ask(*_: object) -> None:
        asked.set()
        restore()

    for kind in kinds:
        signal.signal(kind, ask)
    try:
        yield asked
    finally:
        restore()


def _under_nohup(kind: signal.Signals) -> bool:
    return kind.name == "SIGHUP" and signal.getsignal(kind) == signal.SIG_IGN
