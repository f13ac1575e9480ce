"""Hashing, and writes that appear whole or not at all."""

import glob
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.text import storable

_ABANDONED_SECONDS = 24 * 3600  # a half-written folder this old was left by a kill


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def short_hash(path: Path) -> str:
    """Enough to know a file again among millions."""
    return sha256(path)[:16]


def absolute(path: Path | str) -> Path:
    """With no `..` left. Unlike with `resolve`, a link keeps its own name and place."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def read_text(path: Path) -> str:
    """A text file of the user's."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # as UTF-16 with no mark has
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def check_writable(path: Path) -> None:
    """Refuse a file or folder that could not be put at `path`."""
    folder = next((parent for parent in path.absolute().parents if parent.exists()), path)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is not a folder that you can write to.")


def check_output(path: Path | None, suffixes: Collection[str]) -> None:
    """Refuse a path that cannot be written, or that names another kind of file."""

    if path is None:
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end with {' or '.join(suffixes)}.")
    if path.name == "manifest.json" and path.exists():
        raise InputError(f"{path} would replace a manifest. Choose another name.")
    check_writable(path)


def check_unicode(path: Path) -> None:
    """ONNX Runtime and safetensors cannot open a file whose path is in another encoding."""
    if storable(str(path)) != str(path):
        raise InputError(f"Cannot load {storable(str(path))}: its path is not UTF-8. Rename it.")


def _hidden_sibling(path: Path, suffix: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.{suffix}")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _name_destination(error: OSError, path: Path) -> None:
    """A failed write, as on a full disk, does not say which file it was for."""
    if error.errno and not error.filename:
        error.filename = str(path)


@contextmanager
def atomic_file(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` if the block succeeds.

    `durable=False` does not wait for the disk. It is for the many small files that a rerun remakes.
    """
    partial = _hidden_sibling(path, "partial")
    try:
        yield partial
        if durable:
            _flush(partial)
        partial.replace(path)
    except OSError as error:
        _name_destination(error, path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `path` and all it holds if the block succeeds."""
    path = path.resolve()
    partial, previous = _hidden_sibling(path, "partial"), _hidden_sibling(path, "previous")
    for other in path.parent.glob(f".{glob.escape(path.name)}.????????.partial"):
        if other.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
            shutil.rmtree(other, ignore_errors=True)
    partial.mkdir()
    try:
        yield partial
        for file in filter(Path.is_file, partial.iterdir()):
            _flush(file)
        if path.exists():
            path.rename(previous)
        partial.rename(path)
    except OSError as error:
        _name_destination(error, path)
        raise
    finally:
        if previous.exists() and not path.exists():
            previous.rename(path)
        shutil.rmtree(previous, ignore_errors=True)
        shutil.rmtree(partial, ignore_errors=True)


def pretty_json(value: object) -> bytes:
    content = msgspec.json.encode(_with_storable_text(msgspec.to_builtins(value)))
    return msgspec.json.format(content, indent=2) + b"\n"


def _with_storable_text(value: object) -> object:
    if isinstance(value, dict):
        return {_with_storable_text(key): _with_storable_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_storable_text(item) for item in value]
    return storable(value) if isinstance(value, str) else value


def write_json(path: Path, value: object) -> None:
    with atomic_file(path) as partial:
        partial.write_bytes(pretty_json(value))
