"""Real frames for an export to measure on: images, videos, or a folder of either."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.frames import FrameFormat
from colonformer_trt.data.footage import find_footage
from colonformer_trt.data.images import read_image
from colonformer_trt.data.pixels import without_border


class Samples:
    """Opening checks the source. Frames are read only when they are asked for."""

    def __init__(self, source: Path | str, frame: FrameFormat | None) -> None:
        self.source, self._frame = Path(source), frame
        self._images, self._videos = find_footage(self.source)

    def spread(self, most: int) -> Iterator[NDArray[np.uint8]]:
        """Up to `most` RGB pictures, evenly spread over the source."""
        share = math.ceil(most / (len(self._videos) + bool(self._images)))
        total = len(self._images)
        count = min(share, total)
        files = (self._images[(2 * i + 1) * total // (2 * count)] for i in range(count))
        pictures = chain(map(read_image, files), *(video.sample(share) for video in self._videos))
        return (without_border(picture, self._frame) for picture in islice(pictures, most))
