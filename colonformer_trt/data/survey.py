"""Checking a data set: what it holds, and every fault in it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.core.options import Record
from colonformer_trt.core.progress import track
from colonformer_trt.data.areas import SIZE_BANDS, size_band
from colonformer_trt.data.datasets import FoundSet, find_frames, find_sets
from colonformer_trt.data.duplicates import find_duplicates, fingerprint
from colonformer_trt.data.groups import groups_on_several_sides, with_groups
from colonformer_trt.data.images import read_image
from colonformer_trt.data.iteration import read_ahead
from colonformer_trt.data.masks import HALF
from colonformer_trt.data.pairing import Pairing
from colonformer_trt.data.samples import Sample


class Fault(Record, frozen=True):
    kind: Literal["unpaired", "ambiguous", "unreadable", "size", "labels"]
    file: str
    message: str


class Duplicate(Record, frozen=True):
    """Files that show one picture."""

    sets: tuple[str, ...]
    files: tuple[str, ...]


@dataclass
class SetSurvey:
    name: str
    meaning: str = ""  # what counts as polyp
    sizes: Counter[Size] = field(default_factory=Counter)  # of every readable image
    samples: list[Sample] = field(default_factory=list)  # the usable pairs
    areas: list[float] = field(default_factory=list)  # each sample's polyp, as a share of the frame
    faults: list[Fault] = field(default_factory=list)

    @property
    def polyp_free(self) -> int:
        return self.areas.count(0)

    @property
    def groups(self) -> int:
        return len({sample.group for sample in self.samples} - {None})

    @property
    def polyp_area(self) -> dict[str, float]:
        """The least, median and greatest polyp; empty if there is none."""
        areas = [area for area in self.areas if area]
        if not areas:
            return {}
        return {"min": min(areas), "median": float(np.median(areas)), "max": max(areas)}

    @property
    def polyps_by_size(self) -> dict[str, int]:
        bands = Counter(size_band([area for area in self.areas if area]).tolist())
        return {name: bands[index] for index, name in enumerate(SIZE_BANDS)}


@dataclass
class Survey:
    sets: list[SetSurvey]
    duplicates: list[Duplicate]
    shared_groups: dict[str, list[str]]  # those on several sides of a split, with the sides

    @property
    def faults(self) -> list[Fault]:
        return [fault for found in self.sets for fault in found.faults]

    def summary(self) -> dict[str, object]:
        """The JSON results."""
        sets = {
            found.name: {
                "images": len(found.samples),
                "polyp_free_images": found.polyp_free,
                "sizes": {str(size): count for size, count in found.sizes.most_common()},
                "polyp_area": found.polyp_area,
                "polyps_by_size": found.polyps_by_size,
                "faults": found.faults,
            }
            for found in self.sets
        }
        return {
            "sets": sets,
            "duplicates": self.duplicates,
            "shared_groups": self.shared_groups,
            "polyp_labels": {found.name: found.meaning for found in self.sets},
        }


class _Reading(NamedTuple):
    size: Size | None
    fingerprint: bytes | None
    area: float | None
    faults: list[Fault]


def survey_data(
    folder: Path | str, polyp_free: Sequence[Path] = (), groups: Path | None = None
) -> Survey:
    """Read every image and mask in or under `folder`, carrying on past each fault."""
    located = find_sets(folder)
    located += [
        FoundSet(each, other, Pairing([], [], [], []), "none")
        for other in polyp_free
        for each in find_frames(other)
    ]
    datasets = with_groups([each.dataset for each in located], groups)
    sets, pictures, fingerprints = [], [], bytearray()
    for source, dataset in zip(located, datasets, strict=True):
        found = SetSurvey(dataset.name, source.meaning, faults=list(_set_faults(source)))
        samples = [
            *dataset.samples,
            *(Sample("", image, None) for image in source.pairing.lone_images),
        ]
        readings = track(read_ahead(_read, samples), f"Reading {dataset.name}", len(samples))
        for reading, sample in zip(readings, samples, strict=True):
            found.faults += reading.faults
            if reading.size and reading.fingerprint is not None:
                found.sizes[reading.size] += 1
                pictures.append((dataset.name, str(sample.image)))
                fingerprints += reading.fingerprint
            if sample.name and source.meaning != "unclear" and reading.area is not None:
                found.samples.append(sample)
                found.areas.append(reading.area)
        sets.append(found)
    copies = ([pictures[index] for index in group] for group in find_duplicates(fingerprints))
    return Survey(sets, list(map(_duplicate, copies)), groups_on_several_sides(datasets))


def _duplicate(pictures: list[tuple[str, str]]) -> Duplicate:
    sets, files = zip(*pictures, strict=True)
    return Duplicate(tuple(dict.fromkeys(sets)), files)


def _set_faults(paired: FoundSet) -> Iterator[Fault]:
    if paired.unclear:
        yield Fault("labels", str(paired.folder), str(paired.unclear))
    for image in paired.pairing.lone_images:
        yield Fault("unpaired", str(image), f"{image} has no mask.")
    for mask in paired.pairing.lone_partners:
        yield Fault("unpaired", str(mask), f"{mask} has no image.")
    for ambiguous in paired.pairing.ambiguous:
        message = f"Keep one image and one mask of {', '.join(map(str, ambiguous))}."
        yield Fault("ambiguous", str(ambiguous[0]), message)


def _read(sample: Sample) -> _Reading:
    image_path, mask_path = sample.image, sample.mask
    size, cells, area, faults = None, None, None, []
    try:
        image = read_image(image_path)
        size, cells = Size.of(image), fingerprint(image)
    except InputError as error:
        faults.append(Fault("unreadable", str(image_path), str(error)))
    try:
        mask = sample.read_truth() > HALF if mask_path or size else None
    except InputError as error:
        mask = None
        faults.append(Fault("unreadable", str(mask_path), str(error)))
    if size and mask is not None:
        if size == (mask_size := Size.of(mask)):
            area = int(np.count_nonzero(mask)) / mask.size
        else:
            message = f"{image_path} is {size} but {mask_path} is {mask_size}."
            faults.append(Fault("size", str(mask_path), message))
    return _Reading(size, cells, area, faults)
