"""Finding the endoscope's picture inside a frame's black border."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Box, FrameFormat, Size
from colonformer_trt.data.footage import find_footage
from colonformer_trt.data.images import read_image
from colonformer_trt.data.iteration import evenly

SAMPLES = 24

_BRIGHTEST_BLACK = 20  # video black is 16 when its range is mislabelled
_ABOVE_BLACK = 10
_LIT_SHARE = 0.25  # of the samples: more than a title card or a flash, less than a dark lumen
_LEAST_SHARE = 0.15  # of the frame: anything smaller is a highlight in a dark picture
_LEAST_MOVED_SHARE = 0.01  # of the frame
_LEAST_MOVING = 0.15  # of the steps between samples: more than title cards give a still panel
_LEAST_SEEN = 0.9  # of the picture, inside a crop
_LEAST_FILLED = 0.75  # of a crop, by the picture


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


def crop_mismatch(source: Path | str, frame: FrameFormat) -> str | None:
    """What is wrong with a bundle's crop, if `source` holds frames of the bundle's size."""
    try:
        size, found = find_field_of_view(source)
    except InputError:  # mixed sizes are not one device's, and a bad file is reported when read
        return None
    if size != frame.size:
        return None
    crop = frame.view
    width = min(found.x + found.width, crop.x + crop.width) - max(found.x, crop.x)
    height = min(found.y + found.height, crop.y + crop.height) - max(found.y, crop.y)
    shared = max(width, 0) * max(height, 0)
    if shared < _LEAST_SEEN * found.width * found.height:
        fault = "leaves out part of"
    elif shared < _LEAST_FILLED * crop.width * crop.height:
        fault = "takes in a wide border round"
    else:
        return None
    return f"The crop {crop} {fault} the picture in {source}. Export with --crop {found}."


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
    times_lit, change, stays_lit, moves = _survey(frames)
    height, width = times_lit.shape
    whole = FieldOfView(size := Size(width, height), size.whole)
    # Measured against the best-lit pixel, so that black frames do not count.
    often_lit = times_lit > _LIT_SHARE * times_lit.max()
    count, labels, stats = _solid_regions(often_lit)
    if count == 1:
        return whole
    # The picture is large and it moves. A panel of patient data may be large, but is still.
    weights = np.bincount(labels.ravel(), change.ravel() + np.float32(1))
    box = Box(*stats[1 + weights[1:].argmax(), :4].tolist())
    if box.width * box.height < _LEAST_SHARE * width * height:
        return whole
    # The picture may lie elsewhere for a while, long or short. Unlike a card or a panel, it moves.
    motion = moves - np.float32(_LEAST_MOVING) * stays_lit
    lasting = _moving_boxes(labels, stats, motion, _LEAST_SHARE)
    _, labels, stats = _solid_regions((stays_lit > 0) & ~often_lit)
    brief = _moving_boxes(labels, stats, motion, _LEAST_MOVED_SHARE)
    boxes = np.vstack([astuple(box), lasting, brief])
    start, end = boxes[:, :2].min(axis=0), (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
    return whole._replace(box=Box(*start.tolist(), *(end - start).tolist()))


def _moving_boxes(
    labels: NDArray[Any], stats: NDArray[Any], motion: NDArray[Any], least_share: float
) -> NDArray[Any]:
    moving = np.bincount(labels.ravel(), motion.ravel()) > 0
    large = stats[:, cv2.CC_STAT_AREA] > least_share * labels.size
    return stats[1:, :4][(moving & large)[1:]]


def _solid_regions(lit: NDArray[np.bool_]) -> tuple[int, NDArray[Any], NDArray[Any]]:
    """Opening wipes out text and rules, which could join the picture to a panel beside it."""
    brush = np.ones((min(lit.shape) // 100 * 2 + 3,) * 2, np.uint8)
    solid = cv2.morphologyEx(lit.view(np.uint8), cv2.MORPH_OPEN, brush)
    return cv2.connectedComponentsWithStats(solid, connectivity=4)[:3]


def _survey(frames: Iterable[NDArray[np.uint8]]) -> tuple[NDArray[Any], ...]:
    """For each pixel: how often it is lit, and how far its level ranges; how often it stays lit
    from one sample to the next, and how often it changes as it does.
    """
    levels = (np.maximum(np.maximum(f[..., 0], f[..., 1]), f[..., 2]) for f in frames)
    first = next(levels, None)
    if first is None:
        raise InputError("There are no frames to find the field of view in.")
    times_lit, low, high = np.zeros(first.shape, np.int32), first, first
    stays_lit, moves = times_lit.copy(), times_lit.copy()
    previous, was_lit = first, np.zeros(first.shape, np.bool_)
    for level in chain([first], levels):
        if level.shape != first.shape:
            sizes = " and ".join(str(Size.of(each)) for each in (first, level))
            raise InputError(
                f"The frames differ in size ({sizes}), so they have no one field of view. "
                "Give frames from one device."
            )
        times_lit += (lit := _lit(level))
        low, high = np.minimum(low, level), np.maximum(high, level)
        stays_lit += (stays := lit & was_lit)
        moves += stays & (cv2.absdiff(level, previous) > _ABOVE_BLACK)
        previous, was_lit = level, lit
    return times_lit, high - low, stays_lit, moves


def _lit(level: NDArray[np.uint8]) -> NDArray[np.bool_]:
    black = min(int(np.percentile(level[::8, ::8], 5)), _BRIGHTEST_BLACK)
    return level > black + _ABOVE_BLACK
