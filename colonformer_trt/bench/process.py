"""A child process that runs this package's functions, so its memory and crashes are its own.

multiprocessing would import the caller's script again, and count whatever that loads.
"""

import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from colonformer_trt.core.errors import CtrtError

T = TypeVar("T")

# The parent's own search path, without the current folder that -c puts first.
_START = f"""
import os, sys
sys.path[:] = os.environ["PYTHONPATH"].split(os.pathsep)
from {__name__} import _serve
_serve()
"""

_kept: list[object] = []


class Crashed(CtrtError):
    """An error that nothing foresaw. Its arguments are one line and the whole trace."""

    exit_code = 1

    def __str__(self) -> str:
        return str(self.args[0])


def child_environment(threads: int | None = None, *, gpu: bool = True) -> dict[str, str]:
    """With no `threads` every library takes all cores: a user's limit would bind only some."""
    limits = "OMP_NUM_THREADS", "MKL_NUM_THREADS"
    environment = {name: value for name, value in os.environ.items() if name not in limits}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    if threads:
        environment |= dict.fromkeys(limits, str(threads))
    if not gpu:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    return environment


class Process:
    def __init__(self, environment: Mapping[str, str], *, quiet: bool = True) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        self._child = subprocess.Popen(
            [sys.executable, "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log if quiet else None,
            env=environment,
        )

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Raises the CtrtError that the function raises, and Crashed for anything else."""
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump((function, arguments), self._child.stdin)
            self._child.stdin.flush()
            outcome = pickle.load(self._child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            code = self._child.wait()
            self._log.seek(0)
            log = self._log.read()[-4000:].decode(errors="replace")
            raise Crashed(f"Its process ended early, with code {code}.", log) from None
        if isinstance(outcome, CtrtError):
            raise outcome
        return outcome

    def keep(self, factory: Callable[..., object], *arguments: object) -> None:
        """Make an object that stays in the child."""
        self.call(_keep, factory, *arguments)

    def ask(self, method: Callable[..., T], *arguments: object) -> T:
        """Call a method of the object that is kept."""
        return self.call(_ask, method, *arguments)

    def stop(self) -> None:
        """Any thread may call this. A call in progress then raises Crashed."""
        self._child.kill()
        self._child.wait()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        for file in (self._log, self._child.stdout, self._child.stdin):
            assert file is not None
            with suppress(BrokenPipeError):
                file.close()


def peak_memory() -> int | None:
    """This process's highest resident size, on Linux. `ru_maxrss` would include the parent's."""
    if sys.platform != "linux":
        return None
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[1]) if found else None


def _keep(factory: Callable[..., object], *arguments: object) -> None:
    _kept.append(factory(*arguments))


def _ask(method: Callable[..., T], *arguments: object) -> T:
    return method(_kept[-1], *arguments)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        function, arguments = requests.get()
        try:
            outcome = function(*arguments)
        except CtrtError as error:
            outcome = error
        except Exception as error:
            line = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            outcome = Crashed(line, traceback.format_exc())
        pickle.dump(outcome, replies)
        replies.flush()


def _listen(requests: "queue.SimpleQueue[Any]") -> None:
    """On a thread of its own, so that the child ends with its parent even in mid-work."""
    try:
        with os.fdopen(os.dup(0), "rb") as pipe:
            while True:
                requests.put(pickle.load(pipe))
    except Exception:
        traceback.print_exc()
    os._exit(1)
