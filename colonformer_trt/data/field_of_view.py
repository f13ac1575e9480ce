"""Finding the endoscope's picture inside a frame's black border."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Box, Size
from colonformer_trt.data.footage import find_footage
from colonformer_trt.data.images import read_image
from colonformer_trt.data.sampling import evenly

SAMPLES = 24

_BRIGHTEST_BLACK = 20  # video black is 16 when its range is mislabelled
_ABOVE_BLACK = 10
_LIT_SHARE = 0.25  # of the samples: more than a title card or a flash, less than a dark lumen
_LEAST_SHARE = 0.15  # of the frame: anything smaller is a highlight in a dark picture


class FieldOfView(NamedTuple):
    size: Size  # of the frame
    box: Box  # the whole frame if it has no border, or if no picture stands out


def find_crop(source: Path | str, frame: Size) -> Box:
    """The `--crop` for a bundle that takes `frame`, from samples of the same device."""
    size, box = find_field_of_view(source)
    if size != frame:
        raise InputError(
            f"{source} holds {size} frames, so it cannot give a crop for --frame {frame}. "
            "Give frames as the device delivers them."
        )
    return box


def find_field_of_view(source: Path | str) -> FieldOfView:
    """For a video, an image, or a folder of either, all of one size."""
    images, videos = find_footage(Path(source))
    share = math.ceil(SAMPLES / max(1, len(videos)))
    return field_of_view_of(chain(_stills(images), *(video.sample(share) for video in videos)))


def field_of_view_of_files(images: Sequence[Path]) -> FieldOfView:
    return field_of_view_of(_stills(images))


def _stills(images: Sequence[Path]) -> Iterator[NDArray[np.uint8]]:
    """Evenly spread. An unreadable file is an error only if all are: the rest show the view."""
    chosen = evenly(SAMPLES, len(images))
    errors = []
    for index in chosen:
        try:
            yield read_image(images[index])
        except InputError as error:
            errors.append(error)
    if errors and len(errors) == len(chosen):
        raise errors[0]


def field_of_view_of(frames: Iterable[NDArray[np.uint8]]) -> FieldOfView:
    """From RGB or BGR frames of one size. In doubt it gives more: a crop can hide a polyp."""
    often_lit, change = _survey(frames)
    height, width = often_lit.shape
    whole = FieldOfView(size := Size(width, height), size.whole)
    # Opening wipes out text and rules, which could join the picture to a panel beside it.
    brush = np.ones((min(width, height) // 100 * 2 + 3,) * 2, np.uint8)
    solid = cv2.morphologyEx(often_lit, cv2.MORPH_OPEN, brush)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(solid, connectivity=4)
    if count == 1:
        return whole
    # The picture is large and it moves. A panel of patient data may be large, but is still.
    weights = np.bincount(labels.ravel(), change.ravel() + np.float32(1))
    box = Box(*stats[1 + weights[1:].argmax(), :4].tolist())
    large_enough = box.width * box.height >= _LEAST_SHARE * width * height
    return whole._replace(box=box) if large_enough else whole


def _survey(frames: Iterable[NDArray[np.uint8]]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Which pixels are often brighter than black, and how far each one's brightness ranges."""
    levels = (np.maximum(np.maximum(f[..., 0], f[..., 1]), f[..., 2]) for f in frames)
    first = next(levels, None)
    if first is None:
        raise InputError("There are no frames to find the field of view in.")
    lit, low, high = _lit(first).astype(np.int32), first, first
    for level in levels:
        if level.shape != first.shape:
            sizes = " and ".join(str(Size.of(each)) for each in (first, level))
            raise InputError(
                f"The frames differ in size ({sizes}), so they have no one field of view. "
                "Give frames from one device."
            )
        lit += _lit(level)
        low, high = np.minimum(low, level), np.maximum(high, level)
    # Measured against the best-lit pixel, so that black frames do not count.
    return (lit > _LIT_SHARE * lit.max()).view(np.uint8), high - low


def _lit(level: NDArray[np.uint8]) -> NDArray[np.bool_]:
    black = min(int(np.percentile(level[::8, ::8], 5)), _BRIGHTEST_BLACK)
    return level > black + _ABOVE_BLACK
