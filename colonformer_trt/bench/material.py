"""The pictures that a benchmark runs on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.frames import Size
from colonformer_trt.data.datasets import DataSet, find_datasets, find_images, has_masks
from colonformer_trt.data.images import read_image, write_image
from colonformer_trt.data.sampling import evenly
from colonformer_trt.data.synthetic import synthetic_scene
from colonformer_trt.report.drawing import shrink

PICTURES = 8
# Every process holds them all, and stretches each to the size of its own frames.
PICTURE_SIZE = Size(640, 480)


class Material(NamedTuple):
    pictures: list[NDArray[np.uint8]]
    description: str
    datasets: list[DataSet]  # empty unless the images have masks
    folder: Path | None  # None if the pictures are synthetic


def gather(data: Path | str | None) -> Material:
    if data is None:
        scenes = [synthetic_scene(PICTURE_SIZE, seed)[0] for seed in range(PICTURES)]
        return Material(scenes, f"{PICTURES} synthetic frames", [], None)
    files = find_images(data)
    chosen = [files[index] for index in evenly(PICTURES, len(files))]
    return Material(
        [shrink(read_image(file), PICTURE_SIZE.width) for file in chosen],
        f"{len(chosen)} of the {len(files)} images in {Path(data).resolve().name}",
        find_datasets(data) if has_masks(data) else [],
        Path(data),
    )


def write_pictures(pictures: list[NDArray[np.uint8]], folder: Path, count: int) -> Path:
    """Fill `folder` with `count` JPEG files, going round the pictures."""
    for index in range(count):
        write_image(folder / f"{index}.jpg", pictures[index % len(pictures)])
    return folder
