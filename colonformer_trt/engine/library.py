"""The two TensorRT libraries, which share one Python API."""

import importlib
import importlib.util
from functools import cache
from typing import Any, get_args

from colonformer_trt.core.errors import CtrtError
from colonformer_trt.core.manifest import EngineLibrary

TITLES: dict[EngineLibrary, str] = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}


class Unavailable(CtrtError):
    """No TensorRT here can do what was asked."""


class Library:
    """An imported TensorRT and its one logger, which keeps errors for our own messages."""

    def __init__(self, name: EngineLibrary) -> None:
        self.name = name
        try:
            self.api: Any = importlib.import_module(name)
        except (ImportError, OSError) as error:
            raise Unavailable(f"{TITLES[name]} cannot be loaded ({error})") from None
        self.version: str = self.api.__version__
        release = tuple(map(int, self.version.split(".")[:2]))
        if name == "tensorrt" and release < (10, 3):
            raise Unavailable(f"{self} is too old: 10.3 or later is needed")
        self._errors: list[str] = []
        errors, base = self._errors, self.api.ILogger

        class Logger(base):  # type: ignore[misc, valid-type]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(base.Severity.ERROR):
                    errors.append(" ".join(message.split()))

        self.logger = Logger()

    def take_errors(self) -> str:
        """What the library has complained of since this was last called."""
        first = self._errors[0][:400] if self._errors else "no reason given"
        self._errors.clear()
        return first

    def __str__(self) -> str:
        return f"{TITLES[self.name]} {self.version}"


load_library = cache(Library)


def installed_libraries() -> list[EngineLibrary]:
    """Standard TensorRT first: it is preferred."""
    return [name for name in get_args(EngineLibrary) if importlib.util.find_spec(name)]
