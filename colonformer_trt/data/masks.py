"""Reading ground-truth masks, however they were saved. docs/data.md states the rules."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from colonformer_trt.core.errors import InputError, name_some
from colonformer_trt.data.colours import NOISE, Pixels, brightest_channel, class_colours
from colonformer_trt.data.headers import read_header
from colonformer_trt.data.images import decode

HALF = 127
_BRIGHT = 192  # a polyp drawn darker than this is measured against its own level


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
    level = brightest_channel(pixels)
    drawn = level > 0
    values = pixels[drawn]
    if (values != values[:1]).any():
        return None
    if drawn.all() and 1 < level.max() <= NOISE:  # an even near-black, such as video's 16
        return np.zeros(level.shape, np.uint8)
    return drawn.view(np.uint8) * np.uint8(255)


def _eight_bit(pixels: Pixels) -> NDArray[np.uint8]:
    if pixels.dtype == np.uint8:
        return pixels
    peak = float(pixels.max())
    if pixels.dtype.kind == "f" and peak <= 1:
        full = 1.0
    else:  # a deep file may hold 8-, 12- or 16-bit values
        full = 255.0 if peak <= 255 else 2.0 ** int(peak).bit_length() - 1
    return np.rint(pixels * (255 / full)).astype(np.uint8)


def _shaded(pixels: NDArray[np.uint8], lossy: bool, path: Path) -> Pixels:
    """A mask with more than two values: soft edges, compression noise, or classes."""
    level = brightest_channel(pixels)
    peak = int(level.max())
    if lossy and 0 < peak <= 3 and _is_shape(level > 0):
        raise InputError(
            f"{path} looks like a 0/1 mask, which lossy compression destroys. "
            "Save it as PNG, or as 0 and 255."
        )
    if lossy and pixels.ndim == 2 and not cv2.inRange(level, NOISE, 255 - NOISE).any():
        return level  # the usual JPEG mask
    colours = class_colours(pixels, lossy)
    if len(colours) > 1:
        listed = [colour[0] if len(colour) == 1 else tuple(colour) for colour in colours]
        raise InputError(
            f"{path} has several class colours ({name_some(listed)}), so the polyp is unclear. "
            "Save the polyp as white on black."
        )
    own = 255.0
    if colours:
        own = max(colours[0])
    elif 2 * NOISE < peak < _BRIGHT and (lossy or pixels.ndim == 3):  # too small to be flat
        own = float(np.median(level[level > peak // 2]))
    return level if own >= _BRIGHT else cv2.convertScaleAbs(level, alpha=255 / own)


def _is_shape(drawn: NDArray[np.bool_]) -> bool:
    """Whether both sides are mostly solid areas wider than a JPEG block, as noise never is."""
    patch = np.ones((9, 9), np.uint8)
    sides = drawn.view(np.uint8), (~drawn).view(np.uint8)
    return all(cv2.morphologyEx(s, cv2.MORPH_OPEN, patch).sum() > 0.7 * s.sum() for s in sides)
