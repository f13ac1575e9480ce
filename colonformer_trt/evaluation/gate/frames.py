"""The gate's frames: images with or without masks, and videos. They are streamed."""

import hashlib
import math
from collections.abc import Iterator
from itertools import islice
from os.path import relpath
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.files import sha256
from colonformer_trt.core.text import counted, storable
from colonformer_trt.data.datasets import find_datasets, has_masks
from colonformer_trt.data.footage import find_footage
from colonformer_trt.data.images import read_image
from colonformer_trt.data.iteration import read_ahead
from colonformer_trt.data.masks import HALF
from colonformer_trt.data.samples import Sample
from colonformer_trt.data.video import clock_text


class Picture(NamedTuple):
    name: str
    rgb: NDArray[np.uint8]
    set_name: str | None = None  # set if there is a truth
    truth: NDArray[np.bool_] | None = None
    ignored: NDArray[np.bool_] | None = None


class GateData:
    """Making one checks the files' layout, so that bad data is refused before any long work."""

    def __init__(self, path: Path | str, every: int = 1) -> None:
        """`every=n` takes each nth frame of each set and video."""
        if every < 1:
            raise InputError(f"--every must be at least 1, not {every}.")
        self.path, self._every = Path(path), every
        self._root = self.path.parent if self.path.is_file() else self.path
        images, self._videos = find_footage(self.path)
        if images and self.path.is_dir() and has_masks(self.path):
            self._stills: list[tuple[Sample, str | None]] = [
                (sample, storable(dataset.name))
                for dataset in find_datasets(self.path)
                for sample in dataset.samples[::every]
            ]
        else:
            self._stills = [(Sample(image.stem, image, None), None) for image in images[::every]]

    def __iter__(self) -> Iterator[Picture]:
        yield from read_ahead(self._read, self._stills)
        for video in self._videos:
            for frame in islice(video, 0, None, self._every):
                name = f"{video.path.name}, frame {frame.number} at {clock_text(frame.time_ms)}"
                yield Picture(name, frame.rgb())

    @property
    def expected_frames(self) -> int:
        """A video's header may be wrong, so this is for progress only."""
        counts = (math.ceil((video.stated_frames or 0) / self._every) for video in self._videos)
        return len(self._stills) + sum(counts)

    @property
    def description(self) -> str:
        """It goes into the bundle, so it holds no name: files are often named after patients."""
        counts = (len(self._stills), "image"), (len(self._videos), "video")
        part = f" (1 frame in {self._every})" if self._every > 1 else ""
        return " and ".join(counted(count, noun) for count, noun in counts if count) + part

    @property
    def damaged_videos(self) -> int:
        """Those that were cut short or lost frames, once they have been read."""
        return sum(bool(video.problem) for video in self._videos)

    @property
    def problems(self) -> list[str]:
        """What was wrong with the videos, once they have been read."""
        return [text for video in self._videos if (text := video.problem or video.remark)]

    def sha256(self) -> str:
        """Of the files' contents, so that a copy elsewhere has the same hash."""
        lines = [" ".join(sample.hashes()) for sample, _ in self._stills]
        lines += [f"{sha256(video.path)} {self._every}" for video in self._videos]
        digest = hashlib.sha256()
        for line in sorted(lines):
            digest.update(f"{line}\n".encode())
        return digest.hexdigest()

    def _read(self, still: tuple[Sample, str | None]) -> Picture:
        sample, set_name = still
        name = storable(Path(relpath(sample.image, self._root)).as_posix())
        if not sample.mask:
            return Picture(name, read_image(sample.image))
        levels, ignored = sample.read_labels()
        return Picture(name, read_image(sample.image), set_name, levels > HALF, ignored)
