"""Turning what users type, on a command line or in TOML, into checked values."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.files import read_text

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
    """Check `values` against `schema`. Choices may be in any letter case, as in options."""
    try:
        return msgspec.convert(_check_names(values, schema, ""), schema, strict=False)
    except (msgspec.ValidationError, InputError) as error:
        cause = re.sub(r"(.*) - at `\$\.(.*)`", r"\2: \1", str(error))
        raise InputError(f"{source}: {cause}") from None


def _check_names(value: Any, kind: Any, key: str) -> Any:
    """Check keys and choices, naming those allowed, which msgspec's own errors do not."""
    origin, members = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin is Literal and isinstance(members[0], str):
        return choose(key, str(value), kind)
    if origin in (Union, UnionType) and members[1:] == (NoneType,):
        return _check_names(value, members[0], key)
    if origin is tuple and isinstance(value, list | tuple):
        return [_check_names(item, members[0], key) for item in value]
    if isinstance(value, Mapping) and hasattr(kind, "__struct_fields__"):
        fields = {field.name: field.type for field in msgspec.structs.fields(kind)}
        prefix = key and f"{key}."
        if unknown := [name for name in value if name not in fields]:
            close = get_close_matches(unknown[0].lower(), fields, n=1)
            cure = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(fields)}."
            raise InputError(f"Unknown key {prefix}{unknown[0]}. {cure}")
        return {name: _check_names(value[name], fields[name], prefix + name) for name in value}
    return value


def read_toml(path: Path | str, schema: type[T]) -> T:
    text = read_text(Path(path))
    try:
        values = msgspec.toml.decode(text)
    except RecursionError:
        raise InputError(f"{path} is not valid TOML: it is nested too deeply.") from None
    except msgspec.DecodeError as error:
        cure = " Write paths with /, or in 'single quotes'." if "\\" in text else ""
        raise InputError(f"{path} is not valid TOML: {error}.{cure}") from None
    if not text.strip():  # a failed copy would otherwise mean "every default"
        raise InputError(f"{path} is empty. Copy it again.")
    return convert(values, schema, path)
