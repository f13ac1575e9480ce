"""Whether a frame shows tissue, judged on its thumbnail. The C library has the same rule."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.manifest import THUMBNAIL_CELLS

# In levels of 255. Less is the rounding of a flat colour; more is an edge, as of a letter.
_SHADING = 0.75, 12
_LEAST_SHADED = 0.25  # of the cells. Tissue has about 0.65, and a screen 0.05
_NOISE = 1.35  # twist over contrast. It is 1.6 where no cell resembles its neighbour
_MIDDLE = np.s_[8:-8, 8:-8]  # a quarter of the cells, away from the rim's glare
_LEAST_DETAIL = 0.01  # twist over level there. Tissue has about 0.05, and red-out 0.008


def thumbnail_of(picture: NDArray[np.uint8]) -> NDArray[np.float32]:
    """The mean level in each cell of a grid over an H×W×3 picture, as the graph computes it."""
    cells = THUMBNAIL_CELLS, THUMBNAIL_CELLS
    small: Any = cv2.resize(picture.astype(np.float32), cells, interpolation=cv2.INTER_AREA)
    return cv2.transform(small, np.full((1, 3), 1 / 3, np.float32))  # type: ignore[return-value]


def has_picture(thumbnail: NDArray[np.float32]) -> bool:
    """Tissue is shaded in both directions almost everywhere.

    The twist of four neighbouring cells, a − b − c + d, is zero on flat colours, bars and ramps.
    A lens against the wall leaves a glow, with almost none in its middle.
    """
    across = thumbnail[:, 1:] - thumbnail[:, :-1]
    twist = np.abs(across[1:] - across[:-1])
    shaded = np.count_nonzero((twist > _SHADING[0]) & (twist < _SHADING[1]))
    if shaded < _LEAST_SHADED * twist.size:
        return False
    if cv2.mean(twist[_MIDDLE])[0] < _LEAST_DETAIL * cv2.mean(thumbnail[_MIDDLE])[0]:
        return False
    contrast = cv2.meanStdDev(thumbnail)[1].item()
    return cv2.mean(twist)[0] < _NOISE * contrast
