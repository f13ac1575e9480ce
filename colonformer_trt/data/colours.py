"""Telling a mask's class colours from its soft edges and its compression noise."""

from functools import reduce
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]
Colour = tuple[int, ...]  # R, G and B

BLACK: Colour = (0, 0, 0)
WHITE: Colour = (255, 255, 255)
NOISE = 32  # of 255: compression moves a flat area by less than this

_FEW_COLOURS = 8  # no more than this in a lossless file: each was put there on purpose
_LAST_CLASS = 9  # beside a bright value, a dim one above this is an artefact, not a class's number
_PATCH = np.ones((5, 5), np.uint8)  # one colour over this much is a region, not an edge


def class_colours(pixels: NDArray[np.uint8], lossy: bool) -> list[Colour]:
    """The distinct colours, other than the background's, that something was drawn in."""
    level = brightest_channel(pixels)
    drawn = pixels[level > 0]
    if not lossy and (drawn == drawn[:1]).all():
        is_video_black = len(drawn) == level.size and 1 < level.max() <= NOISE
        return [] if is_video_black else _as_rgb([np.ravel(one).tolist() for one in drawn[:1]])
    if lossy and pixels.ndim == 2 and not cv2.inRange(level, NOISE, 255 - NOISE).any():
        return [WHITE] if level.max() > NOISE else []  # the usual JPEG mask
    samples = pixels.reshape(*level.shape, -1)
    spread = brightest_channel(cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _PATCH))
    flat = spread <= (2 if lossy else 0)
    if not lossy and len(labels := _labels(samples, level, flat)) > 1:
        return _as_rgb(labels)
    regions = _apart(_distinct(samples[flat & (level > NOISE)]))
    return _as_rgb(regions + _other_hues(samples, level, lossy, regions))


def is_near(first: Colour, second: Colour, lossy: bool = True) -> bool:
    """Whether only noise or a soft edge parts them. Dim values are class numbers, and exact."""
    if min(max(first), max(second)) <= NOISE:
        return first == second
    gap = max(abs(a - b) for a, b in zip(first, second, strict=True))
    return gap <= (2 * NOISE if lossy else NOISE)


def _as_rgb(colours: list[list[int]]) -> list[Colour]:
    return [tuple(colour * 3 if len(colour) == 1 else colour) for colour in colours]


def _labels(samples: Pixels, level: Pixels, flat: NDArray[np.bool_]) -> list[list[int]]:
    """Among small or few exact values, even 1 and 2 are different classes."""
    off_black = 0 < level.min() <= NOISE < level.max()
    drawn = level > (NOISE if off_black else 0)
    if level.max() > NOISE:
        drawn &= (level <= _LAST_CLASS) | (level > NOISE)
    present, regions = _distinct(samples[drawn]), _distinct(samples[flat & drawn])
    if not len(regions):
        return []
    if level.max() <= NOISE:
        return present.tolist()
    if len(present) > _FEW_COLOURS:
        return []
    brightest = present[present.max(axis=1).argmax()]
    return _distinct(np.vstack([regions, brightest])).tolist()


def _other_hues(
    samples: Pixels, level: Pixels, lossy: bool, regions: list[list[int]]
) -> list[list[int]]:
    """A colour that is no shade of the first region's is a class, however thin it is."""
    drawn: Pixels = (level > 2 * NOISE).view(np.uint8)
    if lossy:  # colour bleeds at compressed edges
        drawn = cv2.erode(drawn, _PATCH)
    if samples.shape[2] == 1 or not drawn.any():
        return []
    colours = _distinct(samples[drawn > 0]).astype(np.float32)
    first = np.array(regions[0]) if regions else colours[colours.sum(axis=1).argmax()]
    shades = colours.max(axis=1, keepdims=True) * (first / first.max())
    distance = np.abs(colours - shades).max(axis=1)
    if distance.max() <= 2 * NOISE:
        return []
    others = [colours[distance.argmax()]] if regions else [first, colours[distance.argmax()]]
    return [colour.astype(int).tolist() for colour in others]


def _distinct(colours: Pixels) -> Pixels:
    """The distinct rows of N×C 8-bit colours, the commonest first."""
    shifts = 8 * np.arange(colours.shape[1], dtype=np.int32)
    packed, counts = np.unique(colours @ (1 << shifts), return_counts=True)
    return (packed[np.argsort(-counts, kind="stable"), None] >> shifts) & 255


def _apart(colours: Pixels) -> list[list[int]]:
    """Keep one colour of each group that only noise separates."""
    kept = []
    while len(colours):
        kept.append(colours[0].tolist())
        colours = colours[np.abs(colours - colours[0]).max(axis=1) > NOISE]
    return kept


def brightest_channel(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 2 else reduce(np.maximum, cv2.split(pixels))
