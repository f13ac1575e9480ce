"""The two TensorRT libraries, which share one Python API, and their caches."""

import importlib
import importlib.util
import os
import re
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, get_args

from colonformer_trt.core.errors import CtrtError
from colonformer_trt.core.files import atomic_file
from colonformer_trt.core.manifest import EngineLibrary
from colonformer_trt.engine.cuda import driver_version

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

    def start(self, factory: Any) -> Any:
        """Make a Builder or a Runtime. Both need the driver, if there is one."""
        self.take_errors()
        try:
            return factory(self.logger)
        except TypeError:  # how the bindings report a null pointer
            cause = self.take_errors()
        self.check_driver()
        version = driver_version()
        driver = " The driver serves CUDA {}.{}.".format(*version) if version else ""
        raise Unavailable(f"{self} could not start: {cause}{driver}")

    def check_driver(self) -> None:
        """A driver serves every minor release of its own CUDA, and no later major one."""
        found, needed = driver_version(), self._cuda_major()
        if found and needed and found[0] < needed:
            package = f"{self.name.replace('_', '-')}-cu{found[0]}"
            raise Unavailable(
                f"{self} needs a driver for CUDA {needed}, and this driver serves CUDA "
                f"{found[0]}.{found[1]}. Upgrade the driver, or install {package} in its place"
            )

    def _cuda_major(self) -> int | None:
        """pip's packages name it. JetPack's do not, and come with their driver."""
        for package in metadata.distributions():
            name = str(package.name)  # a broken install may have none
            found = re.fullmatch(rf"{self.name}_cu(\d+)_libs", name.replace("-", "_"))
            if found and package.version == self.version:
                return int(found[1])
        return None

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


class CacheFile:
    """TensorRT's timings, or TensorRT-RTX's compiled kernels, kept between runs.

    A cache only saves time, so one that cannot be read or written is no error.
    """

    def __init__(self, name: str) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        self._path = Path(home, "colonformer-trt", f"{name}.cache")

    def read(self) -> bytes:
        with suppress(OSError):
            return self._path.read_bytes()
        return b""

    def write(self, content: bytes) -> None:
        with suppress(OSError), atomic_file(self._path) as partial:
            partial.write_bytes(content)
