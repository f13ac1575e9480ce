"""`dataset.toml`: what a user declares about a set, where its files do not say."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.files import absolute
from colonformer_trt.core.options import Record, read_toml

DECLARATION = "dataset.toml"

# Checked by hand: with limits on the members of this union, msgspec 0.23 crashes.
Value = int | tuple[int, ...] | str  # a grey level, a colour or a class's name


class Declaration(Record, frozen=True):
    """docs/data.md explains each key."""

    images: str | None = None
    masks: str | None = None
    polyp: int | str | tuple[Value, ...] = ()
    ignore: int | str | tuple[Value, ...] = ()
    polyp_free: str | tuple[str, ...] = ()
    groups: str | None = None
    drawn_on: Literal["stored", "shown"] | None = None
    bits: Annotated[int, Meta(ge=8, le=16)] | None = None

    def __post_init__(self) -> None:
        if bool(self.images) != bool(self.masks):
            raise InputError("Give both `images` and `masks`, or neither.")
        for value in (*self.polyp_values, *self.ignored_values):
            levels = value if isinstance(value, tuple) else (value,) * 3
            if len(levels) != 3 or not (isinstance(value, str) or set(levels) <= set(range(256))):
                raise InputError(f"{value} is no level from 0 to 255, and no colour of three.")
        if 0 in self.polyp_values and len(self.polyp_values) > 1:
            raise InputError("`polyp` holds 0 and other levels. Write a colour as [[255, 0, 0]].")
        if both := set(self.polyp_values) & set(self.ignored_values):
            raise InputError(f"{both.pop()} is in both `polyp` and `ignore`.")

    @property
    def polyp_values(self) -> tuple[Value, ...]:
        return self.polyp if isinstance(self.polyp, tuple) else (self.polyp,)

    @property
    def ignored_values(self) -> tuple[Value, ...]:
        return self.ignore if isinstance(self.ignore, tuple) else (self.ignore,)

    def is_polyp_free(self, folder: Path) -> bool:
        return any(absolute(folder).is_relative_to(each) for each in self.polyp_free)


def declared_in(folder: Path) -> Declaration | None:
    """The folder's own file, with its paths made absolute."""
    if not (file := folder / DECLARATION).is_file():
        return None
    found = read_toml(file, Declaration)
    free = (found.polyp_free,) if isinstance(found.polyp_free, str) else found.polyp_free
    for name in filter(None, (found.images, found.masks, found.groups, *free)):
        if not (folder / name).exists():
            raise InputError(f"{file} names {name}, and {folder / name} does not exist.")
    return replace(
        found,
        polyp_free=tuple(str(absolute(folder / name)) for name in free),
        groups=found.groups and str(folder / found.groups),
    )


def declared_for(folder: Path) -> Declaration:
    """The nearest file in or above `folder`, so that a part of a set reads as the whole does."""
    folder = absolute(folder)
    return next(filter(None, map(declared_in, (folder, *folder.parents))), Declaration())


def how_to_declare(folder: Path, *lines: str) -> str:
    """The end of an error's message."""
    return "\n    ".join([f"Say so in {folder / DECLARATION}, such as:", *lines])
