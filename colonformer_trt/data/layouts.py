"""Finding the image and mask folders of data sets, as their owners lay them out."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.data.images import list_images, list_visible
from colonformer_trt.data.pairing import pair_files, split_mixed

# Matched without case, spaces or punctuation. `bbdd` and `gtpolyp` are CVC-EndoSceneStill's.
_IMAGE_FOLDER = re.compile(r"(image|img|original|frame)s?|bbdd")
_MASK_FOLDER = re.compile(r"(mask|groundtruth|gt|label|annotation|segmentation)s?|gtpolyp")


class Layout(NamedTuple):
    """One set's files, not yet paired."""

    folder: Path
    images: list[Path]
    masks: list[Path]


def find_layouts(folder: Path, above: frozenset[Path] = frozenset()) -> list[Layout]:
    """Each group of pictures in or under `folder`. Unlabelled groups have no masks."""
    if folder.resolve() in above:  # a link back to a parent
        return []
    above |= {folder.resolve()}
    subfolders = _subfolders(folder)
    mask_folder = _only(_MASK_FOLDER, subfolders, "mask")
    if mask_folder and _has_pictures(mask_folder):  # not a folder of box labels
        others = [other for other in subfolders if other != mask_folder]
        return list(_parallel(folder, _image_folder(folder, others, mask_folder), mask_folder))
    loose = Layout(folder, *split_mixed(list_images(folder)))
    nested = [layout for subfolder in subfolders for layout in find_layouts(subfolder, above)]
    return [loose, *nested] if loose.images or loose.masks else nested


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in list_visible(folder) if path.is_dir()]


def _has_pictures(folder: Path) -> bool:
    return any(list_images(place) for place in (folder, *_subfolders(folder)))


def _only(names: re.Pattern[str], folders: list[Path], kind: str) -> Path | None:
    named = [path for path in folders if names.fullmatch(re.sub(r"[\W_]", "", path.name.lower()))]
    if len(named) > 1:
        named = [path for path in named if _has_pictures(path)] or named[:1]
    if len(named) > 1:
        raise InputError(
            f"{named[0].parent} has several {kind} folders "
            f"({name_some([path.name for path in named])}). Move or rename all but one."
        )
    return named[0] if named else None


def _image_folder(folder: Path, candidates: list[Path], masks: Path) -> Path:
    if named := _only(_IMAGE_FOLDER, candidates, "image"):
        return named
    # ETIS names its image folder after the set.
    filled = [path for path in (folder, *candidates) if list_images(path)]
    if len(filled) > 1:
        filled = [
            p for p in filled if pair_files(list_images(p), list_images(masks)).pairs
        ] or filled
    if len(filled) > 1:
        raise InputError(
            f"Cannot tell which folder in {folder} holds the images "
            f"({name_some([path.name for path in filled])}). Rename the right one to 'images'."
        )
    return filled[0] if filled else folder


def _parallel(folder: Path, images: Path, masks: Path) -> Iterator[Layout]:
    """The set in two folders, then those in their sub-folders: images/val beside masks/val."""
    own = Layout(folder, *(list_images(p) if p.is_dir() else [] for p in (images, masks)))
    if own.images or own.masks:
        yield own
    if images == folder:
        return
    inner = (path for side in (images, masks) if side.is_dir() for path in _subfolders(side))
    for name in dict.fromkeys(path.name for path in inner):
        yield from _parallel(folder / name, images / name, masks / name)
