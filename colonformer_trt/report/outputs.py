"""Checking where results will go before the work that makes them."""

import os
from collections.abc import Collection
from pathlib import Path

from colonformer_trt.core.bundle import MANIFEST
from colonformer_trt.core.errors import InputError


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
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is not a folder that you can write to.")
