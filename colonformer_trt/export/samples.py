"""Real frames for an export to measure on: a folder of images, or a video."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.frames import FrameFormat, Size
from colonformer_trt.data.datasets import find_images
from colonformer_trt.data.images import read_image
from colonformer_trt.data.video import VideoFile


class Samples:
    """Opening checks the source. Frames are read only when they are asked for."""

    def __init__(self, source: Path | str, frame: FrameFormat | None) -> None:
        self.source, self._frame = Path(source), frame
        self._video = VideoFile(source) if self.source.is_file() else None
        self._images = [] if self._video else find_images(source)

    def spread(self, most: int) -> Iterator[NDArray[np.uint8]]:
        """Up to `most` RGB pictures, evenly spread over the source."""
        total = len(self._images)
        count = min(most, total)
        files = (self._images[(2 * i + 1) * total // (2 * count)] for i in range(count))
        return map(self._view, self._video.sample(most) if self._video else map(read_image, files))

    def _view(self, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """A capture from the device has the border that the bundle's crop removes."""
        if self._frame and self._frame.size == Size(image.shape[1], image.shape[0]):
            return image[self._frame.view.slices]
        return image
