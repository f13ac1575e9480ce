"""Reading ground-truth masks, however they were saved. docs/data.md states the rules."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.data.headers import read_header
from colonformer_trt.data.images import decode

# All on a scale of 0 to 255.
HALF = 127
NOISE = 32  # compression moves a flat area by less than this
BRIGHT = 192  # a polyp drawn darker than this is measured against its own level

FEW_COLOURS = 8  # no more than this in a lossless file: each was put there on purpose
_PATCH = np.ones((5, 5), np.uint8)  # one colour over this much is a region, not an edge

Pixels = NDArray[Any]


def read_mask(path: Path) -> NDArray[np.bool_]:
    """True on the polyp. A polyp-free frame's mask is all False."""
    return read_mask_levels(path) > HALF


def read_mask_levels(path: Path) -> NDArray[np.uint8]:
    """The mask as H×W grey, 0 for background and 255 for polyp, with any soft edge kept."""
    path = Path(path)
    pixels, lossy = read_stored(path)
    if not lossy and (drawn := _two_valued(pixels)) is not None:
        return drawn
    return _shaded(_eight_bit(pixels), lossy, path)


def read_stored(path: Path) -> tuple[Pixels, bool]:
    """A mask or map at its own depth, H×W unless it has colour; and whether the file is lossy."""
    header = read_header(path)
    pixels = decode(path, header, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if pixels.dtype.kind != "u" and not (np.isfinite(pixels).all() and pixels.min() >= 0):
        raise InputError(f"{path} holds negative or undefined values. Save it as 0 to 255.")
    if header.transparent:
        pixels = _on_black(pixels, path)
    return _merge_equal_channels(pixels), header.lossy


def _merge_equal_channels(pixels: Pixels) -> Pixels:
    """Grey that was stored as RGB becomes H×W."""
    if pixels.ndim == 2:
        return pixels
    red, green, blue = cv2.split(pixels)
    return red if np.array_equal(red, green) and np.array_equal(red, blue) else pixels


def _on_black(pixels: Pixels, path: Path) -> Pixels:
    """Transparent is background, whatever colour it hides."""
    with Image.open(path) as image:
        alpha = np.asarray(ImageOps.exif_transpose(image).convert("RGBA").getchannel("A"))
    if alpha.min() == alpha.max() > 0:
        return pixels
    if not pixels[alpha > 0].any():  # drawn in black on a clear layer
        return alpha
    opacity = alpha / alpha.max()
    return np.rint(_eight_bit(pixels).T * opacity.T).T.astype(np.uint8, order="C")


def _two_valued(pixels: Pixels) -> NDArray[np.uint8] | None:
    """255 wherever the mask is not black, if all such pixels have one colour."""
    level = _brightest_channel(pixels)
    drawn = level > 0
    colour = pixels[np.unravel_index(level.argmax(), level.shape)]
    if np.count_nonzero(pixels == colour) < _expected_matches(drawn, colour):
        return None
    if drawn.all() and 1 < level.max() <= NOISE:  # an even near-black, such as video's 16
        return np.zeros(level.shape, np.uint8)
    return drawn.view(np.uint8) * np.uint8(255)


def _expected_matches(drawn: NDArray[np.bool_], colour: Pixels) -> int:
    """How many samples equal `colour`'s if each drawn pixel has it, and the rest are black."""
    count = int(np.count_nonzero(drawn))
    return count * colour.size + (drawn.size - count) * int(np.count_nonzero(colour == 0))


def _eight_bit(pixels: Pixels) -> NDArray[np.uint8]:
    if pixels.dtype == np.uint8:
        return pixels
    peak = float(pixels.max())
    if pixels.dtype.kind == "f" and peak <= 1:
        full = 1.0
    else:  # a deep file may hold 8-, 12- or 16-bit values
        full = 255.0 if peak <= 255 else 2.0 ** int(peak).bit_length() - 1
    return np.rint(pixels * (255 / full)).astype(np.uint8)


def _shaded(pixels: NDArray[np.uint8], lossy: bool, path: Path) -> NDArray[np.uint8]:
    """A mask with more than two values: soft edges, compression noise, or classes."""
    level = _brightest_channel(pixels)
    dark = level.max() <= NOISE
    if lossy and pixels.ndim == 2 and not cv2.inRange(level, NOISE, 255 - NOISE).any():
        return level  # the usual JPEG mask
    colours = _class_colours(pixels, level, lossy)
    if len(colours) > 1:
        listed = [colour[0] if len(colour) == 1 else tuple(colour) for colour in colours]
        raise InputError(
            f"{path} has several class colours ({name_some(listed)}), so the polyp is unclear. "
            "Save the polyp as white on black."
        )
    if dark or not colours:
        return level
    own = max(colours[0])
    return level if own >= BRIGHT else cv2.convertScaleAbs(level, alpha=255 / own)  # type: ignore[return-value]


def _class_colours(pixels: Pixels, level: Pixels, lossy: bool) -> list[list[int]]:
    """The distinct colours, other than the background's, that something was drawn in."""
    samples = pixels.reshape(*level.shape, -1)
    spread = _brightest_channel(cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _PATCH))
    flat = spread <= (2 if lossy else 0)
    if not lossy and len(present := _distinct(samples[level > 0])) <= FEW_COLOURS:
        labels = _labels(present, _distinct(samples[flat & (level > 0)]), level)
        if len(labels) > 1:
            return labels
    regions = _apart(_distinct(samples[flat & (level > NOISE)]))
    return regions + _other_hues(samples, level, lossy, regions)


def _labels(present: Pixels, regions: Pixels, level: Pixels) -> list[list[int]]:
    """Among a few exact values, even 1 and 2 are different classes."""
    brightest = present[present.max(axis=1).argmax()]
    if level.min() > 0 and level.max() >= BRIGHT:  # an off-black background
        regions = regions[regions.max(axis=1) > NOISE]
    if not len(regions):
        return []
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


def _brightest_channel(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 2 else np.maximum.reduce(cv2.split(pixels))
