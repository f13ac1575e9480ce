"""Real frames for an export to measure on: images, videos, or a folder of either."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.frames import FrameFormat, Size
from colonformer_trt.data.datasets import find_images
from colonformer_trt.data.images import is_image, list_visible, read_image
from colonformer_trt.data.layouts import find_layouts
from colonformer_trt.data.video import VideoFile, is_video


class Samples:
    """Opening checks the source. Frames are read only when they are asked for."""

    def __init__(self, source: Path | str, frame: FrameFormat | None) -> None:
        self.source, self._frame = Path(source), frame
        path = self.source
        if path.is_file():
            self._videos, self._images = ([], [path]) if is_image(path) else ([VideoFile(path)], [])
        else:
            files = list_visible(path) if path.is_dir() else []
            self._videos = [VideoFile(file) for file in files if is_video(file)]
            self._images = [] if self._videos and not find_layouts(path) else find_images(path)

    def spread(self, most: int) -> Iterator[NDArray[np.uint8]]:
        """Up to `most` RGB pictures, evenly spread over the source."""
        share = math.ceil(most / (len(self._videos) + bool(self._images)))
        total = len(self._images)
        count = min(share, total)
        files = (self._images[(2 * i + 1) * total // (2 * count)] for i in range(count))
        pictures = chain(map(read_image, files), *(video.sample(share) for video in self._videos))
        return map(self._view, islice(pictures, most))

    def _view(self, image: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """A capture from the device has the border that the bundle's crop removes."""
        if self._frame and self._frame.size == Size(image.shape[1], image.shape[0]):
            return image[self._frame.view.slices]
        return image
