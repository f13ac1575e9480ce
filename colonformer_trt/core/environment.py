"""The hardware and library versions that results record."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from colonformer_trt import __version__


def cpu_name() -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line for line in lines if line.startswith("model name")).partition(":")[2]
    return f"{name.strip()}, {os.cpu_count()} cores"


def versions(*packages: str) -> dict[str, str]:
    """The versions of Python, this package, and those of `packages` that are installed."""
    found = {"python": platform.python_version(), "colonformer-trt": __version__}
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
