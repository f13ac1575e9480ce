"""Finding the image and mask folders of data sets, as their owners lay them out."""

import re
from collections.abc import Iterator
from os.path import relpath
from pathlib import Path
from typing import Literal, NamedTuple

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.data.annotations import annotation_kind
from colonformer_trt.data.declaration import Declaration, declared_for, declared_in, how_to_declare
from colonformer_trt.data.images import list_images, list_visible
from colonformer_trt.data.pairing import pair_files, split_mixed

# `bbdd` and `gtpolyp` are CVC-EndoSceneStill's; `JPEGImages` and `SegmentationClass` are VOC's.
_IMAGE_WORD = r"(?:image|img|original|frame)s?|bbdd|jpegimages"
_MASK_WORD = (
    r"(?:mask|ground_?truth|gt|label|annotation|segmentation)s?|gt_?polyp|segmentationclass"
)
_MOST_COCO_FILES = 16
_SUN_CLIP = re.compile(r"(case\d+)(_\d+)?")


class Layout(NamedTuple):
    """One set's files, not yet paired."""

    folder: Path
    images: list[Path]
    masks: list[Path]  # pictures, or the files of an annotation tool
    kind: Literal["masks", "coco", "yolo", "labelme", "polyp-free"] = "masks"
    whole: Path | None = None  # the set of which this is one clip
    group: str | None = None  # the patient, video or centre that its owners name

    @property
    def is_labelled(self) -> bool:
        return bool(self.masks) or self.kind == "polyp-free"


def find_layouts(folder: Path) -> list[Layout]:
    """Each group of pictures in or under `folder`. Unlabelled groups have no masks."""
    return [_as_published(layout) for layout in _search(folder, frozenset())]


def _as_published(layout: Layout) -> Layout:
    """What the folders' names of PolypGen and SUN-SEG mean, and what `polyp_free` declares."""
    place = layout.folder.absolute()
    above = place.parent.name
    if not layout.masks and (
        "negativeOnly" in place.parts or declared_for(place).is_polyp_free(place)
    ):
        layout = layout._replace(kind="polyp-free")
    if above in ("negativeOnly", "positive") or re.fullmatch(r"data_C\d", place.name):
        whole = layout.folder.parent if above == "positive" and layout.masks else None
        return layout._replace(whole=whole, group=place.name)
    clip = _SUN_CLIP.fullmatch(place.name)
    if clip and layout.images and layout.images[0].parts[-3:-2] == ("Frame",):
        return layout._replace(whole=layout.folder.parent, group=clip[1])
    return layout


def _search(folder: Path, above: frozenset[Path]) -> list[Layout]:
    if folder.resolve() in above:  # a link back to a parent
        return []
    above |= {folder.resolve()}
    declared = declared_in(folder) or Declaration()
    subfolders = [
        each for each in _subfolders(folder) if each.name != "imagesAll_positive"
    ]  # copies
    free = [each for each in subfolders if str(each.absolute()) in declared.polyp_free]
    if labelled := list(
        _labelled(folder, [each for each in subfolders if each not in free], declared)
    ):
        others = (folder / relpath(name, folder) for name in declared.polyp_free)
        taken = {image for layout in labelled for image in layout.images}
        found = (layout for other in others for layout in _search(other, above))
        return labelled + [layout for layout in found if taken.isdisjoint(layout.images)]
    loose = Layout(folder, *split_mixed(list_images(folder)))
    nested = [layout for subfolder in subfolders for layout in _search(subfolder, above)]
    return [loose, *nested] if loose.images or loose.masks else nested


def _labelled(folder: Path, subfolders: list[Path], declared: Declaration) -> Iterator[Layout]:
    """The sets that have their labels in this folder, or in one of their own here."""
    if declared.images and declared.masks:
        yield from _parallel(folder, folder / declared.images, folder / declared.masks)
        return
    label_folder = _only(_MASK_WORD, subfolders, "mask")
    others = [other for other in subfolders if other != label_folder]
    if label_folder and _has_pictures(label_folder):  # not a folder of box labels
        yield from _parallel(folder, _image_folder(folder, others, label_folder), label_folder)
    elif pairs := _named_alike(subfolders):
        for rest, (images, masks) in pairs.items():
            yield from _parallel(folder / rest if len(pairs) > 1 else folder, images, masks)
    elif coco := _coco_files(folder, label_folder):
        yield Layout(folder, list(_all_images(folder, subfolders)), coco, "coco")
    elif label_folder and (image_folder := _only(_IMAGE_WORD, others, "image")):
        found = list(_parallel(folder, image_folder, label_folder))
        yield from found if any(layout.masks for layout in found) else ()
    elif (own := list_images(folder)) and not split_mixed(own)[1]:
        layout = _with_labels(folder, own, folder)
        yield from [layout] if layout.kind == "labelme" else ()


def _named_alike(folders: list[Path]) -> dict[str, tuple[Path, Path]]:
    """Folders whose names differ only by a word: images_C1 and masks_C1, or train and train_gt."""

    def without(word: str, path: Path) -> tuple[str, int]:
        rest, count = re.subn(rf"^(?:{word})_|_(?:{word})$", "", _plain(path.name), count=1)
        return rest, count

    images = {
        rest: path
        for count in (0, 1)
        for path in folders
        for rest, n in [without(_IMAGE_WORD, path)]
        if n == count
    }
    masks = {rest: path for path in folders for rest, count in [without(_MASK_WORD, path)] if count}
    return {
        rest: (_inner(images[rest]), _inner(path))
        for rest, path in masks.items()
        if rest in images and _has_pictures(path)
    }


def _inner(folder: Path) -> Path:
    """An archive may unpack as train/train."""
    return folder / folder.name if (folder / folder.name).is_dir() else folder


def _coco_files(*places: Path | None) -> list[Path]:
    for files in (_with_suffix(place, ".json") for place in places if place):
        # A COCO export has a few files, where LabelMe has one for each image.
        if found := [file for file in files[:_MOST_COCO_FILES] if annotation_kind(file) == "coco"]:
            return [file for file in found if file.name.startswith("instances")] or found
    return []


def _all_images(folder: Path, subfolders: list[Path], depth: int = 4) -> Iterator[Path]:
    yield from list_images(folder)
    for each in subfolders if depth else ():
        yield from _all_images(each, _subfolders(each), depth - 1)


def _with_suffix(folder: Path, suffix: str) -> list[Path]:
    return [
        path for path in list_visible(folder) if path.suffix.lower() == suffix and path.is_file()
    ]


def _with_labels(folder: Path, images: list[Path], place: Path) -> Layout:
    """With the masks in `place`, or else its LabelMe or YOLO files."""
    if not place.is_dir():
        return Layout(folder, images, [])
    if place != folder and (masks := list_images(place)):
        return Layout(folder, images, masks)
    if labelme := [
        file for file in _with_suffix(place, ".json") if annotation_kind(file) == "labelme"
    ]:
        return Layout(folder, images, labelme, "labelme")
    text = [file for file in _with_suffix(place, ".txt") if file.name != "classes.txt"]
    return (
        Layout(folder, images, text, "yolo")
        if pair_files(images, text).pairs
        else Layout(folder, images, [])
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in list_visible(folder) if path.is_dir()]


def _has_pictures(folder: Path) -> bool:
    return any(list_images(place) for place in (folder, *_subfolders(folder)))


def _only(word: str, folders: list[Path], kind: str) -> Path | None:
    named = [path for path in folders if re.fullmatch(word, _plain(path.name).replace("_", ""))]
    if len(named) > 1:
        named = [path for path in named if _has_pictures(path)] or named[:1]
    if len(named) > 1:
        raise InputError(
            f"{named[0].parent} has several {kind} folders "
            f"({name_some([path.name for path in named])}). Which one is meant? "
            + how_to_declare(named[0].parent, 'images = "images"', 'masks = "masks"')
        )
    return named[0] if named else None


def _image_folder(folder: Path, candidates: list[Path], masks: Path) -> Path:
    if named := _only(_IMAGE_WORD, candidates, "image"):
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
    own = _with_labels(folder, list_images(images) if images.is_dir() else [], masks)
    if own.images or own.masks:
        yield own
    if images == folder:
        return
    inner = (path for side in (images, masks) if side.is_dir() for path in _subfolders(side))
    for name in dict.fromkeys(path.name for path in inner):
        yield from _parallel(folder / name, images / name, masks / name)
