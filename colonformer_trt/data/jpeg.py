"""Decoding JPEG so that damage in mid-file is noticed. OpenCV would fill it in without a word."""

import re
from pathlib import Path

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from colonformer_trt.data.headers import damaged

_STRETCH = 256  # bytes
_MOST_BYTES_A_FLAT_BLOCK = 4


def decode_jpeg(data: bytes, path: Path) -> NDArray[np.uint8] | None:
    """RGB as stored, or None for an oddity that is not damage, which OpenCV can read."""
    try:
        if simplejpeg.decode_jpeg_header(data)[2] in ("CMYK", "YCCK"):
            return None
        pixels = simplejpeg.decode_jpeg(data)
    except ValueError as error:
        if _means_damage(str(error), data):
            raise damaged(path) from None
        return None
    # A disk or a copy may fill a stretch with one byte, and that can still decode. In a sound
    # file, only flat blocks repeat a byte.
    if (repeated := _repeated_bytes(data)) > _STRETCH:
        height, width = (side // 8 * 8 for side in pixels.shape[:2])
        blocks = pixels[:height, :width, 1].reshape(height // 8, 8, width // 8, 8)
        if repeated > _MOST_BYTES_A_FLAT_BLOCK * np.count_nonzero(np.ptp(blocks, axis=(1, 3)) <= 4):
            raise damaged(path)
    return pixels


def _means_damage(warning: str, data: bytes) -> bool:
    if extra := re.search(r"(\d+) extraneous bytes before marker 0x(\w+)", warning):
        # Cameras leave gaps between headers, and a few bytes or zeros before the end mark.
        end, count = data.rfind(b"\xff\xd9"), int(extra[1])
        is_padding = count <= 16 or not any(data[end - count : end])
        return "d0" <= extra[2] <= "d7" or (extra[2] == "d9" and not is_padding)
    return "Corrupt" in warning or "Premature" in warning


def _repeated_bytes(data: bytes) -> int:
    """How much of the last scan lies in long stretches of one byte."""
    start = data.rfind(b"\xff\xda")
    scan = np.frombuffer(data, np.uint8)[start : data.find(b"\xff\xd9", start)]
    stretches = scan[: len(scan) // _STRETCH * _STRETCH].reshape(-1, _STRETCH)
    return _STRETCH * int(np.count_nonzero(np.ptp(stretches, axis=1) == 0))
