"""Polyp size, as the share of the frame that the mask covers."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_EDGES = (0.01, 0.05, 0.15)
SIZE_BANDS = ("under 1%", "1–5%", "5–15%", "15% and over")


def size_band(area: ArrayLike) -> NDArray[np.intp]:
    """The index in SIZE_BANDS of each area."""
    return np.digitize(np.asarray(area, np.float64), _EDGES)
