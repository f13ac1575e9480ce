"""Matching masks and prediction maps to images by name, never by order."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from colonformer_trt.core.errors import name_some
from colonformer_trt.core.text import folded
from colonformer_trt.data.images import is_image

_MASK_WORD = r"(?:masks?|gt|seg|segmentation|label|pred|prediction)"
_MASK_NAMES = tuple(
    map(re.compile, (rf"(.+)[-_ .]{_MASK_WORD}", rf"{_MASK_WORD}[-_ ]?(.+)", r"p([0-9]+)"))
)
_CONTOUR_NAME = re.compile(r"cp([0-9]+)")  # CVC-ColonDB's outlines


class Pairing(NamedTuple):
    pairs: list[tuple[Path, Path]]  # image and partner, in the images' order
    lone_images: list[Path]
    lone_partners: list[Path]
    rivals: list[list[Path]]  # files that compete for one name


def pair_files(images: Sequence[Path], partners: Iterable[Path]) -> Pairing:
    """Match each image with the mask or map that bears its name."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    for image in images:
        by_name[name_key(image)].append(image)
    claims: dict[str, list[Path]] = defaultdict(list)
    lone_partners = []
    for partner in partners:
        owner = next((name for name in _owner_names(partner) if name in by_name), None)
        if owner is not None:
            claims[owner].append(partner)
        elif not _CONTOUR_NAME.fullmatch(name_key(partner)):
            lone_partners.append(partner)
    pairing = Pairing([], [], lone_partners, [])
    for name, owners in by_name.items():
        if not claims[name]:
            pairing.lone_images.extend(owners)
        elif len(owners) == len(claims[name]) == 1:
            pairing.pairs.append((owners[0], claims[name][0]))
        else:
            pairing.rivals.append(owners + claims[name])
    return pairing


def split_mixed(files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Tell images from masks in a folder that holds both. Contours are dropped."""
    names = {name_key(file) for file in files}
    images: list[Path] = []
    masks: list[Path] = []
    for file in files:
        name = name_key(file)
        if (contour := _CONTOUR_NAME.fullmatch(name)) and {contour[1], f"p{contour[1]}"} & names:
            continue
        owned = any(owner != name and owner in names for owner in _owner_names(file))
        (masks if owned or name.endswith(("_mask", "-mask")) else images).append(file)
    return images, masks


def describe_rivals(rivals: Sequence[Sequence[Path]]) -> str:
    return name_some([" / ".join(file.name for file in group) for group in rivals], most=3)


def name_key(path: Path) -> str:
    return folded(path.stem)


def _owner_names(partner: Path) -> Iterator[str]:
    """The names that this file's image may have, the likeliest first."""
    name = name_key(partner)
    yield name
    if is_image(name):  # 7.jpg.png
        yield Path(name).stem
    for pattern in _MASK_NAMES:
        if match := pattern.fullmatch(name):
            yield match[1]
            before, after = name[: match.start(1)], name[match.end(1) :]
            for word in ("image", "img", "frame"):  # mask_7 beside image_7
                yield re.sub(_MASK_WORD, word, before) + match[1] + re.sub(_MASK_WORD, word, after)
