"""Recordings: the frames that exist, with their own timestamps, and what was lost."""

import io
import re
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size, check_frame_size
from colonformer_trt.data import dicom
from colonformer_trt.data.decoding import ANY_TITLE, Frame, tidied
from colonformer_trt.data.images import is_image, list_images, read_image
from colonformer_trt.data.iteration import evenly, read_ahead
from colonformer_trt.data.packets import (
    Decoding,
    decode,
    stated_end_ms,
    video_decoder,
    video_packets,
    video_stream,
)

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".mxf", ".dv"}
    | {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".y4m", ".h264", ".h265", ".hevc"}
)
FALLBACK_FPS = 30.0

_LONG_GAP_MS = 300
_NUMBERED = re.compile(r"(.*?)([0-9]{1,15})([^0-9]*)")


def is_video(path: Path | str) -> bool:
    """Whether it is named as a video file, or is DICOM with several frames."""
    suffix = Path(path).suffix.lower()
    return suffix in VIDEO_SUFFIXES or (suffix in dicom.DICOM_SUFFIXES and not is_image(path))


def frame_rate(stream: Any) -> float:
    """The stated rate, unless it is missing or is really a clock's."""
    rates = stream.guessed_rate, stream.average_rate
    return next((float(rate) for rate in rates if rate and 0 < rate < 1000), FALLBACK_FPS)


def clock_text(time_ms: float) -> str:
    """A position as players show it: 1:02:03.4, or 02:03.4 in the first hour."""
    minutes, tenths = divmod(round(time_ms / 100), 600)
    hours = f"{minutes // 60}:" if minutes >= 60 else ""
    return f"{hours}{minutes % 60:02d}:{tenths / 10:04.1f}"


def open_video(path: Path | str, fps: float | None = None) -> "Recording":
    """A file, or a folder of numbered frames. `fps` is for a recording that states no rate."""
    path = Path(path)
    if path.is_dir() or (
        path.suffix.lower() in dicom.DICOM_SUFFIXES and not dicom.read_facts(path).is_mpeg
    ):
        return FrameSeries(path, fps)
    return VideoFile(path)


class VideoFile:
    """Iterate over it for every `Frame`. Afterwards `problem` says if any were lost."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.problem: str | None = None
        self.remark: str | None = None  # damage that lost no frame
        with self._open() as container:
            stream = video_stream(container)
            self.fps, self._stated_ms = frame_rate(stream), stated_end_ms(container)
            # For progress only: it may be an estimate.
            self.stated_frames = stream.frames or round(self._stated_ms * self.fps / 1000) or None
        with closing(self.__iter__()) as frames:
            first = next(frames, None)
        if first is None:
            raise InputError(
                f"Cannot read {path}: no frame of it can be decoded. Convert it to H.264 MP4."
            )
        self.size = first.size

    def __iter__(self) -> Generator[Frame, None, None]:
        with self._open() as container:
            yield from tidied(self._frames(container))

    def sample(self, count: int, enough_keys: int | None = None) -> Iterator[NDArray[np.uint8]]:
        """Up to `count` RGB frames, evenly spread and in order.

        If it has `enough_keys` key frames, only those are used, which is far quicker.
        """
        with self._open() as container:
            is_key = [packet.is_keyframe for packet in video_packets(container)]
        keys = np.flatnonzero(is_key).tolist()
        if enough_keys and len(keys) >= enough_keys:
            wanted = {keys[index] for index in evenly(count, len(keys))}
        else:
            wanted = set(evenly(count, len(is_key)))
        starts = [0, *keys]
        needed = {n for end in wanted for n in range(starts[bisect_right(keys, end)], end + 1)}
        with self._open() as container:
            decoder = video_decoder(container)
            packets = ((n, each) for n, each in enumerate(video_packets(container)) if n in needed)

            def chosen() -> Iterator[av.VideoFrame]:
                for number, packet in packets:
                    packet.pts = number  # so that it is known again, whatever the order of display
                    yield from decode(decoder, packet) or ()
                yield from decode(decoder, None) or ()

            for pixels in chosen():
                if pixels.pts in wanted:
                    yield next(tidied([Frame(0, 0, pixels)])).rgb()

    def _open(self) -> Any:
        try:
            self.path.open("rb").close()
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        # Absolute, since FFmpeg would take the start of `12:30.mp4` for a protocol.
        source: Any = str(self.path.absolute())
        if self.path.suffix.lower() in dicom.DICOM_SUFFIXES:
            source = io.BytesIO(dicom.read_mpeg(self.path))
        try:
            container = av.open(source, **ANY_TITLE)
            decoder = video_decoder(container)
            check_frame_size(Size(decoder.width or 1, decoder.height or 1))
        except InputError as error:
            raise InputError(f"Cannot read {self.path}. {error}") from None
        except (av.FFmpegError, AttributeError):  # the second: it has no video that can be decoded
            raise InputError(
                f"Cannot read {self.path}: it is cut short, damaged, or not a video. Copy it again."
            ) from None
        return container

    def _frames(self, container: Any) -> Iterator[Frame]:
        decoding, step_ms = Decoding(container), 1000 / self.fps
        tick_ms = 1000 * float(video_stream(container).time_base)
        skipped, time_ms, origin_ms, longest_gap = 0, -step_ms, None, (0.0, 0.0)
        for count, pixels in enumerate(decoding):
            previous_ms, time_ms = time_ms, time_ms + step_ms  # raw streams have no timestamps
            # AVI stores no order of display, so FFmpeg can only guess at it.
            stamp = pixels.dts if container.format.name == "avi" else pixels.pts
            if stamp is not None:
                # A clock that jumps back starts again from here.
                if origin_ms is None or stamp * tick_ms - origin_ms < previous_ms + 0.001:
                    origin_ms = stamp * tick_ms - time_ms
                time_ms = stamp * tick_ms - origin_ms
            longest_gap = max(longest_gap, (time_ms - previous_ms - step_ms, previous_ms))
            # A lost frame keeps its number, so that later ones still match their labels.
            if decoding.near_damage:
                skipped += max(0, round((time_ms - previous_ms) / step_ms) - 1)
            yield Frame(count + skipped, round(time_ms, 3), pixels)
        self.problem = self.remark = None
        if decoding.is_cut or decoding.end_ms < self._stated_ms - 2 * step_ms:
            ends = f"it ends at {clock_text(time_ms + step_ms)}, after {decoding.count} frames"
            self.problem = f"{self.path} is cut short: {ends}. Copy it again."
        elif lost := max(decoding.failures, skipped):
            self.problem = f"{self.path} is damaged: {lost} of its frames could not be decoded."
        elif longest_gap[0] > _LONG_GAP_MS:
            where = f"{longest_gap[0] / 1000:.1f} s after {clock_text(longest_gap[1])}"
            self.remark = f"{self.path} has no frames for {where}. It was paused, or is damaged."
        elif decoding.patched:
            self.remark = f"{self.path} has damaged blocks in {decoding.patched} of its frames."


class FrameSeries:
    """A recording that is stored as pictures: numbered files, or the frames of a DICOM file."""

    def __init__(self, path: Path, fps: float | None) -> None:
        self.path = path
        self.problem: str | None = None
        self.remark: str | None = None
        self._files = _numbered(path) if path.is_dir() else {}
        facts = None if self._files else dicom.read_facts(path)
        self._numbers = list(range(facts.frames) if facts else self._files)
        rate = (facts and facts.fps) or fps
        if not rate:
            raise InputError(f"{path} does not state its frame rate. Give ctrt-predict --fps.")
        self.fps, self.stated_frames = rate, len(self._numbers)
        if (first := next(iter(self), None)) is None:
            raise InputError(self.problem)
        self.size = first.size
        if missing := self._numbers[-1] + 1 - len(self._numbers):
            self.remark = f"{path} has no file for {missing} of its frames."

    def __iter__(self) -> Iterator[Frame]:
        self.problem = None
        return self._frames(self._numbers)

    def sample(self, count: int, enough_keys: int | None = None) -> Iterator[NDArray[np.uint8]]:
        numbers = [self._numbers[index] for index in evenly(count, len(self._numbers))]
        return (frame.rgb() for frame in self._frames(numbers))

    def _frames(self, numbers: Sequence[int]) -> Iterator[Frame]:
        def read(number: int) -> Frame | None:
            try:
                return Frame(number, round(1000 * number / self.fps, 3), self._read(number))
            except InputError as error:
                self.problem = self.problem or str(error)
                return None

        return filter(None, read_ahead(read, numbers))

    def _read(self, number: int) -> NDArray[np.uint8]:
        if self._files:
            return read_image(self._files[number])
        return dicom.read_pixels(self.path, number)


Recording = VideoFile | FrameSeries


def _numbered(folder: Path) -> dict[int, Path]:
    """By the last number in each name, counted from the lowest. A missing frame leaves a gap."""
    files: dict[int, Path] = {}
    pattern = None
    for file in list_images(folder):
        name = _NUMBERED.fullmatch(file.stem)
        pattern = pattern or (name and name.group(1, 3))
        if not name or name.group(1, 3) != pattern or files.setdefault(int(name[2]), file) != file:
            raise InputError(
                f"{folder} is not one recording: the names of its frames must differ only in a "
                f"number, and {file.name} does not fit."
            )
    first = min(files)
    return {number - first: files[number] for number in sorted(files)}
