"""The names of a set's classes, and which of them are polyp."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.core.files import read_text
from colonformer_trt.core.text import folded
from colonformer_trt.data.colours import Colour
from colonformer_trt.data.declaration import Declaration, Value, how_to_declare
from colonformer_trt.data.images import list_visible

_POLYP = ("polyp", "polyps")
_BACKGROUND = ("background", "_background_", "__background__")
_IGNORED = "__ignore__"  # LabelMe's
_VOC_VOID = (224, 224, 192)


def choose_classes(
    classes: Sequence[str], declared: Declaration, folder: Path, beside: Collection[str] = ()
) -> tuple[set[str], set[str]]:
    """The polyp's classes, and the ignored ones. `beside` are those of the neighbouring sets."""
    every = {*classes, *beside}

    def named(values: Collection[Value]) -> set[str]:
        return {name for name in every if _plain(name) in {_plain(str(v)) for v in values}}

    ignored = named([*declared.ignored_values, _IGNORED])
    drawn = every - ignored - named(_BACKGROUND)
    candidates = [name for name in classes if name in drawn]
    polyp = named(declared.polyp_values or _POLYP)
    if not declared.polyp_values and polyp.isdisjoint(classes):
        # One patient's folder may show only a snare, so a lone class must be alone in all.
        if not candidates or len(set(map(_plain, drawn))) == 1:
            return set(candidates), ignored
        polyp = set()
    if not polyp:
        wanted = name_some(declared.polyp_values) or "polyp"
        raise InputError(
            f"{folder} has the classes {name_some(candidates, 12)}, and none is called {wanted}. "
            "Which are polyps? " + how_to_declare(folder, f"polyp = {candidates[:2]}")
        )
    return polyp, ignored


def mask_colours(folder: Path, declared: Declaration) -> tuple[list[Colour], list[Colour]]:
    """The polyp's colours and the ignored ones, as far as a declaration or a label map says."""
    polyp, ignored = (
        [
            value if isinstance(value, tuple) else (value,) * 3
            for value in values
            if not isinstance(value, str)
        ]
        for values in (declared.polyp_values, declared.ignored_values)
    )
    names = [v for v in (*declared.polyp_values, *declared.ignored_values) if isinstance(v, str)]
    classes = _label_map(folder)
    if unknown := [name for name in names if _plain(name) not in map(_plain, classes)]:
        raise InputError(
            f"{folder} has no label map with the class {unknown[0]}. Declare levels or colours."
        )
    if classes and (names or not polyp):
        polyp_names, ignored_names = choose_classes(list(classes), declared, folder)
        polyp += [colour for name in sorted(polyp_names) for colour in classes[name]]
        ignored += [colour for name in sorted(ignored_names) for colour in classes[name]]
        taken = {colour for colours in classes.values() for colour in colours}
        if _VOC_VOID not in taken:
            ignored.append(_VOC_VOID)
    return polyp, ignored


def _label_map(folder: Path) -> dict[str, list[Colour]]:
    """Each class's colour, and its number as a grey: CVAT's file, or Roboflow's."""
    classes: dict[str, list[Colour]] = {}
    for name, pattern in (
        ("labelmap.txt", r"(?P<name>[^:]+):\s*(?P<rgb>\d+\s*,\s*\d+\s*,\s*\d+)\s*(:.*)?"),
        ("_classes.csv", r"(?P<number>\d+)\s*,(?P<name>.+)"),
    ):
        lines = map(
            str.strip, read_text(folder / name).splitlines() if (folder / name).is_file() else []
        )
        for line in (each for each in lines if each and not each.startswith(("#", "Pixel Value"))):
            if not (found := re.fullmatch(pattern, line)):
                raise InputError(f"{folder / name} has a line that is no class: {line[:80]!r}.")
            fields = found.groupdict()
            colours: list[Colour] = [(int(fields.get("number", len(classes))),) * 3]
            if "rgb" in fields:
                rgb = tuple(map(int, fields["rgb"].split(",")))
                colours = [rgb, *colours] if classes else [rgb]  # number 0 is the background's
            if max(map(max, colours)) > 255:
                raise InputError(f"{folder / name} has a value over 255: {line[:80]!r}.")
            classes[fields["name"].strip()] = colours
    return classes


def yolo_names(folder: Path) -> dict[int, str]:
    """From the nearest data.yaml or classes.txt, which may lie beside the set's split."""
    import yaml

    for place in (folder, *folder.absolute().parents[:2]):
        files = list_visible(place) if place.is_dir() else []
        for file in (each for each in files if each.suffix.lower() in (".yaml", ".yml")):
            if not re.search(r"^\s*names\s*:", text := read_text(file), re.MULTILINE):
                continue
            try:
                names = yaml.load(text, yaml.BaseLoader)["names"]  # every value stays text
                pairs = enumerate(names) if isinstance(names, list) else names.items()
                return {int(index): name.strip() for index, name in pairs}
            except (
                yaml.YAMLError,
                AttributeError,
                LookupError,
                TypeError,
                ValueError,
                RecursionError,
            ):
                raise InputError(f"{file} is not YAML with a list of `names`.") from None
        for file in (place / "classes.txt", place / "labels/classes.txt", place / "obj.names"):
            if file.is_file():
                return dict(enumerate(filter(None, map(str.strip, read_text(file).splitlines()))))
    return {}


def _plain(name: str) -> str:
    return folded(name.strip())
