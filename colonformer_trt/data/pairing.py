"""Matching masks and prediction maps to images by name, never by order."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, product
from os.path import commonprefix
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
    ambiguous: list[list[Path]]  # files that compete for one name


def pair_files(images: Sequence[Path], partners: Iterable[Path]) -> Pairing:
    """Match each image with the mask, map or label file that bears its name."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    for image in images:
        by_name[name_key(image)].append(image)
    claims: dict[str, list[Path]] = defaultdict(list)
    lone_partners = []
    partners = list(partners)
    prefix, suffix = _shared_affixes(list(map(name_key, partners)), by_name)
    for partner in partners:
        bare = name_key(partner).removeprefix(prefix).removesuffix(suffix)
        names = [bare] if prefix or suffix else []
        owner = next(
            (name for name in chain(names, _owner_names(partner)) if name in by_name), None
        )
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
            pairing.ambiguous.append(owners + claims[name])
    return pairing


def _shared_affixes(partners: Sequence[str], images: Collection[str]) -> tuple[str, str]:
    """What all partners have before and after an image's name, such as `roi_` and `_final`."""
    if len(partners) < 2 or any(name in images for name in partners):
        return "", ""
    head = commonprefix(partners)  # noqa: RUF071 (names, not paths)
    tail = commonprefix([name[::-1] for name in partners])[::-1]  # noqa: RUF071

    def matches(affixes: tuple[str, str]) -> int:
        return sum(
            name.removeprefix(affixes[0]).removesuffix(affixes[1]) in images for name in partners
        )

    # No number is cut in two, or 11.png would be the mask of 1.png.
    heads = [head[:n] for n in range(len(head) + 1) if not any(_in_number(p, n) for p in partners)]
    tails = [
        tail[n:]
        for n in range(len(tail) + 1)
        if not any(_in_number(p, len(p) - len(tail) + n) for p in partners)
    ]
    ends = partners[0], partners[-1]
    tried = [
        (before, after)
        for before, after in product(heads, tails)
        if any(name.removeprefix(before).removesuffix(after) in images for name in ends)
    ]
    return max(tried, key=matches, default=("", ""))


def _in_number(name: str, position: int) -> bool:
    return 0 < position < len(name) and name[position - 1 : position + 1].isdigit()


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


def describe_ambiguous(ambiguous: Sequence[Sequence[Path]]) -> str:
    return name_some([" / ".join(file.name for file in group) for group in ambiguous], most=3)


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
            yield from (match[1], f"{match[1]}_")  # some of PolypGen's images end so
            before, after = name[: match.start(1)], name[match.end(1) :]
            for word in ("image", "img", "frame"):  # mask_7 beside image_7
                yield re.sub(_MASK_WORD, word, before) + match[1] + re.sub(_MASK_WORD, word, after)
