"""A worker process, so that each model's memory and crashes are its own."""

import multiprocessing
import os
import re
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from colonformer_trt.core.errors import CtrtError

T = TypeVar("T")

_starting = threading.Lock()


class Crashed(CtrtError):
    """An unexpected error. Its arguments are one line and the whole trace."""

    exit_code = 1

    def __str__(self) -> str:
        return str(self.args[0])


class Worker:
    """With no `threads`, OMP_NUM_THREADS is cleared: not every library obeys it."""

    def __init__(self, *, gpu: bool = True, threads: int | None = None) -> None:
        self._folder, self._stopping = tempfile.TemporaryDirectory(), threading.Lock()
        self._log = Path(self._folder.name, "output")
        self._log.touch()
        spawn = multiprocessing.get_context("spawn")
        self._pool = futures.ProcessPoolExecutor(1, spawn, _set_up, (gpu, threads, self._log))
        with _starting:
            # Spawning would run the caller's script again, and count whatever that loads.
            script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            others = set(multiprocessing.active_children())
            # A pool's worker may have no children, lest it orphan them. Ours end with it.
            parent = multiprocessing.current_process()
            daemon, parent.daemon = parent.daemon, False
            try:
                self._pool.submit(int)
            finally:
                sys.modules["__main__"], parent.daemon = script, daemon
            (self._process,) = set(multiprocessing.active_children()) - others

    def call(self, function: Callable[..., T], *arguments: Any, deadline: float | None = None) -> T:
        """Raises the function's CtrtError, or else Crashed. `deadline` is by `time.monotonic`."""
        try:
            call = self._pool.submit(function, *arguments)
            if futures.wait([call], deadline and max(0, deadline - time.monotonic())).not_done:
                self.stop()
                raise CtrtError("It was not ready in the time allowed.")
            return call.result()
        except CtrtError:
            raise
        except futures.BrokenExecutor:
            self.stop()
            log = self._log.read_text(errors="replace")[-4000:]
            raise Crashed(f"Its process ended with code {self._process.exitcode}.", log) from None
        except Exception as error:
            line = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            raise Crashed(line, traceback.format_exc()) from None

    def stop(self) -> None:
        """Any thread may call this. A call in progress then raises Crashed."""
        with self._stopping:
            self._process.kill()
            self._pool.shutdown()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._folder.cleanup()


def peak_memory() -> int | None:
    """This process's highest resident size, on Linux. `ru_maxrss` would include the parent's."""
    if sys.platform != "linux":
        return None
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[1]) if found else None


def _set_up(gpu: bool, threads: int | None, log: Path) -> None:
    """It runs before any library is imported."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.pop(name, None)
        if threads:
            os.environ[name] = str(threads)
    if not gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
