"""Real frames for an export to measure on: images, videos, or a folder of either."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.frames import FrameFormat
from colonformer_trt.data.footage import find_footage
from colonformer_trt.data.images import read_image
from colonformer_trt.data.pixels import without_border
from colonformer_trt.data.sampling import evenly


class Samples:
    """Opening checks the source. Frames are read only when they are asked for."""

    def __init__(self, source: Path | str, frame: FrameFormat | None) -> None:
        self.source, self._frame = Path(source), frame
        self._images, self._videos = find_footage(self.source)

    def spread(self, most: int) -> Iterator[NDArray[np.uint8]]:
        """Up to `most` RGB pictures, evenly spread over the source."""
        sources = [self._stills] * bool(self._images) + [video.sample for video in self._videos]
        ends = [round(most * index / len(sources)) for index in range(len(sources) + 1)]
        for sample, (start, end) in zip(sources, pairwise(ends), strict=True):
            for picture in sample(end - start) if end > start else ():
                yield without_border(picture, self._frame)

    def _stills(self, count: int) -> Iterator[NDArray[np.uint8]]:
        return (read_image(self._images[index]) for index in evenly(count, len(self._images)))
