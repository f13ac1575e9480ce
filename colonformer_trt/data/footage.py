"""Real frames that need no labels: an image, a video, or a folder of either."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import FrameFormat
from colonformer_trt.data.datasets import find_images
from colonformer_trt.data.images import is_image, list_visible, read_image
from colonformer_trt.data.iteration import evenly
from colonformer_trt.data.layouts import find_layouts
from colonformer_trt.data.pixels import without_border
from colonformer_trt.data.video import FALLBACK_FPS, Recording, is_video, open_video


class Footage(NamedTuple):
    images: list[Path]  # never masks
    videos: list[Recording]


def find_footage(path: Path) -> Footage:
    if path.is_file():
        if not is_image(path) and not is_video(path):
            raise InputError(f"{path} is no image or video. Give one, or a folder of them.")
        return (
            Footage([path], []) if is_image(path) else Footage([], [open_video(path, FALLBACK_FPS)])
        )
    files = list_visible(path) if path.is_dir() else []
    videos = [open_video(file, FALLBACK_FPS) for file in files if is_video(file)]
    return Footage([] if videos and not find_layouts(path) else find_images(path), videos)


class Samples:
    """Frames for an export to measure on. Opening checks the source, and reads none."""

    def __init__(self, source: Path | str, frame: FrameFormat | None) -> None:
        self.source, self._frame = Path(source), frame
        self._images, self._videos = find_footage(self.source)

    def spread(self, most: int) -> Iterator[NDArray[np.uint8]]:
        """Up to `most` RGB pictures, evenly spread over the source."""
        sources: list[Callable[[int], Iterable[NDArray[np.uint8]]]] = []
        if self._images:
            sources.append(self._stills)
        sources += [video.sample for video in self._videos]
        ends = [round(most * index / len(sources)) for index in range(len(sources) + 1)]
        for sample, (start, end) in zip(sources, pairwise(ends), strict=True):
            for picture in sample(end - start) if end > start else ():
                yield without_border(picture, self._frame)

    def _stills(self, count: int) -> Iterator[NDArray[np.uint8]]:
        return (read_image(self._images[index]) for index in evenly(count, len(self._images)))
