"""Reading prediction maps as probabilities, on whichever scale they were saved."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.data.masks import read_mask_levels, read_stored
from colonformer_trt.evaluation.protocols import Prediction

_MOST_CLASSES = 8


class MapScale(NamedTuple):
    full: float  # the value that means certainty: 1, 255, 65535, or a folder of masks' one value
    dtype: np.dtype[Any]
    masks: bool

    def read(self, file: Path) -> Prediction:
        values = _read_map(file)
        peak = values.max()
        faint_mask = self.masks and peak < self.full / 2 and _two_valued(values, peak)
        if peak and (values.dtype != self.dtype or peak > self.full or faint_mask):
            raise InputError(
                f"{file} holds {values.dtype} values up to {peak:g}, and the maps beside it "
                f"{self.dtype} values up to {self.full:g}. Save them all alike."
            )
        if values.dtype == np.uint8 and self.full == 255:
            return Prediction(values)
        return Prediction(values.astype(np.float32) / np.float32(self.full))


def find_scale(files: Sequence[Path]) -> MapScale:
    """A file of 0s and 1s may be a mask or a very faint map, and only the whole folder can tell.

    The first map that finds a polyp usually settles it.
    """
    peak, dtype, alike, masks = 0.0, np.dtype(np.uint8), True, True
    for file in files:
        values = _read_map(file)
        own = float(values.max())
        masks &= _two_valued(values, own)
        alike &= masks and (own == peak or not own or not peak)
        if own > peak:
            peak, dtype = own, values.dtype
        if dtype == np.uint8 and (peak == 255 or (peak > _MOST_CLASSES and not alike)):
            return MapScale(255, dtype, masks)
        if dtype == np.uint16 and peak > 255 and not alike:
            return MapScale(65535, dtype, masks)
    if alike or dtype.kind == "f":
        return MapScale(max(peak, 1), dtype, alike)
    if peak <= _MOST_CLASSES:
        raise InputError(
            f"The maps in {files[0].parent} reach only {peak:g} of 255: they may be class numbers, "
            "or 0/1 masks that JPEG has spoilt. Save them as PNG, from 0 to 255."
        )
    return MapScale(255, dtype, masks)


def _two_valued(values: NDArray[Any], peak: float) -> bool:
    return bool(np.count_nonzero(values) == np.count_nonzero(values == (peak or 1)))


def _read_map(file: Path) -> NDArray[Any]:
    values, _ = read_stored(file)
    if values.ndim == 3:  # a mask drawn in one colour; a heat map is refused
        return read_mask_levels(file)
    if values.dtype.kind == "f" and values.max() > 1:
        raise InputError(f"{file} holds values over 1. Save probabilities from 0 to 1.")
    return values
