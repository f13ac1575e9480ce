"""From a set's paired files to samples: what its labels mean, and which way they lie."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.data.annotations import (
    Annotated,
    Annotations,
    Outlines,
    Shape,
    read_coco,
    read_labelme,
    read_yolo,
)
from colonformer_trt.data.classes import choose_classes, mask_colours
from colonformer_trt.data.declaration import Declaration, declared_for, how_to_declare
from colonformer_trt.data.headers import read_header, turned
from colonformer_trt.data.layouts import Layout
from colonformer_trt.data.masks import HALF, decide_values, values_found
from colonformer_trt.data.pairing import Pairing, pair_files
from colonformer_trt.data.samples import Sample

# BKAI-IGH NeoPolyp's neoplastic, non-neoplastic and unclassified polyps.
_BKAI = [(255, 0, 0), (0, 255, 0), (255, 255, 0)]


class Paired(NamedTuple):
    """A set as it lies on disk, faults and all."""

    layout: Layout
    pairing: Pairing
    annotations: Annotations | None = None


def pair_layout(layout: Layout) -> Iterator[Paired]:
    """One set, or for COCO one for each annotation file."""
    images, files = layout.images, layout.masks
    if layout.kind == "polyp-free":
        yield Paired(layout, Pairing([], [], [], []))
    elif layout.kind == "masks":
        yield Paired(layout, pair_files(images, files))
    elif layout.kind == "coco":
        read = [read_coco(file, images) for file in files]
        listed = {
            image
            for each in read
            for group in (*each.pairing.pairs, *each.pairing.ambiguous)
            for image in group
        }
        read[0].pairing.lone_images.extend(image for image in images if image not in listed)
        for file, each in zip(files, read, strict=True):
            part = layout.folder / file.stem.removeprefix("instances_")
            own = layout._replace(folder=part) if len(files) > 1 else layout
            yield Paired(own, each.pairing, each)
    else:
        is_yolo = layout.kind == "yolo"
        found = read_yolo(files, images, layout.folder) if is_yolo else read_labelme(files, images)
        yield Paired(layout, found.pairing, found)


def class_names(clips: Iterable[Paired]) -> list[str]:
    return list({name: None for c in clips if c.annotations for name in c.annotations.classes})


def label_samples(clips: Sequence[Paired], beside: Sequence[str]) -> tuple[list[list[Sample]], str]:
    """The samples of a set, clip by clip, and in words what counts as polyp.

    `beside` are the class names of all the sets that were found with it.
    """
    first = clips[0].layout
    folder = first.whole or first.folder
    declared = declared_for(first.folder)
    while not folder.is_dir():  # images/train is the set "train"
        folder = folder.parent
    if first.kind == "polyp-free":
        return [[Sample(each.stem, each, None, group=first.group) for each in first.images]], "none"
    masks = [mask for clip in clips for _, mask in clip.pairing.pairs]
    if not masks:
        return [[] for _ in clips], ""
    if clips[0].annotations:
        classes = class_names(clips)
        polyp, ignored = choose_classes(classes, declared, folder, beside)
        samples = [list(_outlined(clip, polyp, ignored, declared, folder)) for clip in clips]
        others = [name for name in classes if name not in polyp]
        meaning = ", ".join(sorted(polyp.intersection(classes) or polyp)) + (
            f" (not {', '.join(others)})" if others else ""
        )
    else:
        colours, ignore = mask_colours(folder, declared)
        try:
            values = decide_values(masks, folder, colours, ignore)
        except InputError:
            if masks[0].parts[-3:-1] != ("train_gt", "train_gt"):
                raise
            values = decide_values(masks, folder, _BKAI, ignore)
        meaning, samples = str(values), []
        for clip in clips:
            own = (
                Sample(i.stem, i, m, values, group=clip.layout.group) for i, m in clip.pairing.pairs
            )
            samples.append([_oriented(sample, declared, folder) for sample in own])
    if not declared.is_polyp_free(first.folder) and _all_empty([s for own in samples for s in own]):
        found = "" if clips[0].annotations else f" The values found are {values_found(masks)}."
        raise InputError(
            f"No image of {folder} has a polyp ({meaning}).{found} Compression destroys 0/1 masks, "
            "and an export can lose its labels. Is the set polyp-free? "
            + how_to_declare(folder, 'polyp_free = ["."]')
        )
    return samples, meaning


def _all_empty(samples: Sequence[Sample]) -> bool:
    for sample in samples:
        try:
            if sample.read_truth().max() > HALF:
                return False
        except InputError:  # it is reported when it is used
            return False
    return True


def _oriented(sample: Sample, declared: Declaration, folder: Path) -> Sample:
    assert sample.mask
    try:
        image, mask = read_header(sample.image), read_header(sample.mask)
    except InputError:  # it is reported when sizes are checked
        return sample
    if mask.orientation != 1:  # it has a tag of its own
        return sample
    return replace(
        sample,
        orientation=_turn(sample.image, image.size, image.orientation, mask.size, declared, folder),
    )


def _turn(
    image: Path, shown: Size, tag: int, drawn: Size | None, declared: Declaration, folder: Path
) -> int:
    """The tag that a label needs. Some tools obey the image's, and some do not."""
    if tag == 1:
        return 1
    if drawn and turned(shown, tag) != shown:  # only one way fits
        return tag if drawn == turned(shown, tag) else 1
    if not declared.drawn_on:
        raise InputError(
            f"{image} has a rotation tag (EXIF orientation {tag}). Were its labels drawn on the "
            "pixels as stored, or on the picture as viewers show it? "
            + how_to_declare(folder, 'drawn_on = "stored"  # or "shown"')
        )
    return tag if declared.drawn_on == "stored" else 1


def _outlined(
    clip: Paired, polyp: set[str], ignored: set[str], declared: Declaration, folder: Path
) -> Iterator[Sample]:
    assert clip.annotations
    if clip.layout.kind == "labelme":  # which obeys the tag
        declared = msgspec.structs.replace(declared, drawn_on=declared.drawn_on or "shown")
    for image, file in clip.pairing.pairs:
        annotated, size, tag = clip.annotations.by_image[image], Size(1, 1), 1
        try:
            header = read_header(image)
        except InputError:  # it is reported when sizes are checked
            size = annotated.size or size
        else:
            tag = (
                _turn(image, header.size, header.orientation, annotated.size, declared, folder)
                if annotated.shapes or annotated.size
                else 1
            )
            size = annotated.size or turned(header.size, tag)
        source = f"{file}, for {image.name},"
        kinds = (list(_placed(annotated, names, size, source)) for names in (polyp, ignored))
        yield Sample(
            image.stem,
            image,
            file,
            Outlines(size, next(kinds), next(kinds), source),
            tag,
            clip.layout.group,
        )


def _placed(annotated: Annotated, names: set[str], size: Size, source: str) -> Iterator[Shape]:
    """The shapes of those classes, in pixels."""
    sides = np.array([size.width, size.height])
    for name, shape in annotated.shapes:
        if name not in names:
            continue
        if isinstance(shape, str):
            raise InputError(f"{source} marks a {name} with {shape}. Export outlines or masks.")
        if isinstance(shape, np.ndarray):
            shape = shape if annotated.size else shape * sides
            if not (np.abs(shape / sides - 0.5) <= 1.5).all():
                raise InputError(f"{source} has an outline far outside the {size} picture.")
        yield shape
