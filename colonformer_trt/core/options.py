"""Turning what users type, on a command line or in TOML, into checked values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec

from colonformer_trt.core.errors import InputError

T = TypeVar("T")


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every stored or configured structure: immutable, and strict about keys."""


def choose(what: str, text: str, choices: Any) -> Any:
    """Return the member of the Literal `choices` that `text` names, in any letter case."""
    allowed = get_args(choices)
    for choice in allowed:
        if choice.lower() == text.strip().lower():
            return choice
    raise InputError(f"Unknown {what} {text!r}. Choose from {', '.join(allowed)}.")


def convert(values: Mapping[str, Any], schema: type[T], source: object) -> T:
    """Check `values` against `schema`; an error names `source` and the key."""
    try:
        return msgspec.convert(values, schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {error}") from None


def read_toml(path: Path | str, schema: type[T]) -> T:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        values = msgspec.toml.decode(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if not text.strip():  # a failed copy would otherwise mean "every default"
        raise InputError(f"{path} is empty. Copy it again.")
    return convert(values, schema, path)
