"""Checking where results will go before the work that makes them."""

from collections.abc import Collection
from pathlib import Path

from colonformer_trt.core.bundle import MANIFEST
from colonformer_trt.core.errors import InputError
from colonformer_trt.core.files import check_writable


def check_output(path: Path | None, suffixes: Collection[str]) -> None:
    """Refuse a path that cannot be written, or that names another kind of file."""
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end with {' or '.join(suffixes)}.")
    if path.name == MANIFEST and path.exists():
        raise InputError(f"{path} would replace a manifest. Choose another name.")
    check_writable(path)
