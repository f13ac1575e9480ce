"""Finding one picture in several files, even after it was resized or compressed again."""

import cv2
import numpy as np
from numpy.typing import NDArray

_SIDE = 24

# Differences between two fingerprints of one picture, in levels of 255.
_MOST_ON_AVERAGE = 0.6
_MOST_IN_ANY_CELL = 10


def fingerprint(image: NDArray[np.uint8]) -> bytes:
    """The mean grey of each cell of a grid laid over the picture."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).tobytes()


def find_duplicates(fingerprints: bytes | bytearray) -> list[list[int]]:
    """Groups of indices whose pictures are the same, from their fingerprints end to end."""
    cells = np.frombuffer(fingerprints, np.uint8).reshape(-1, _SIDE**2)
    # In order of brightness, each picture's copies lie in a short run after it.
    brightness = cells.mean(axis=1)
    order = np.argsort(brightness, kind="stable")
    ends = np.searchsorted(brightness[order], brightness[order] + _MOST_ON_AVERAGE, "right")
    # A few cells rule out nearly all of that run.
    probes = cells[order, :: _SIDE * 3 + 5].astype(np.int16)
    free = np.ones(len(order), bool)
    groups = []
    for first, end in enumerate(ends):
        if not free[first]:
            continue
        near = np.abs(probes[first:end] - probes[first]).max(axis=1) <= _MOST_IN_ANY_CELL
        candidates = first + np.flatnonzero(near & free[first:end])
        gaps = np.abs(cells[order[candidates]].astype(np.int16) - cells[order[first]])
        same = (gaps.max(axis=1) <= _MOST_IN_ANY_CELL) & (gaps.mean(axis=1) <= _MOST_ON_AVERAGE)
        free[candidates[same]] = False
        if np.count_nonzero(same) > 1:
            groups.append(sorted(order[candidates[same]].tolist()))
    return sorted(groups)
