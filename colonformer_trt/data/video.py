"""Reading video files: the frames that exist, upright, with their own timestamps."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size, check_frame_size
from colonformer_trt.core.text import storable
from colonformer_trt.data.containers import is_whole
from colonformer_trt.data.iteration import evenly

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".mxf", ".dv"}
    | {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".y4m", ".h264", ".h265", ".hevc"}
)
FALLBACK_FPS = 30.0

# OpenCV reports a damaged frame and the end of the file alike; only trying again tells them apart.
_RETRIES = 2000
# A seek decodes from the last key frame, so over short distances it is quicker to read on.
_SEEK_BEYOND_FRAMES = 100

# FFmpeg would print a line for every damaged packet; VideoFile.problem says it once.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


class Frame(NamedTuple):
    number: int  # from 0
    time_ms: float
    bgr: NDArray[np.uint8]  # as OpenCV decodes and encodes it, which saves two conversions


def is_video(path: Path | str) -> bool:
    """Whether the suffix is that of a video file."""
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


def frame_rate(capture: cv2.VideoCapture) -> float:
    """The stated rate, unless it is missing or is really a clock's."""
    fps = capture.get(cv2.CAP_PROP_FPS)
    return fps if 0 < fps < 1000 else FALLBACK_FPS


def clock_text(time_ms: float) -> str:
    """A position as players show it: 1:02:03.4, or 02:03.4 in the first hour."""
    minutes, tenths = divmod(round(time_ms / 100), 600)
    hours = f"{minutes // 60}:" if minutes >= 60 else ""
    return f"{hours}{minutes % 60:02d}:{tenths / 10:04.1f}"


class VideoFile:
    """Iterate over it for every `Frame`. Afterwards `problem` says if any were lost."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.problem: str | None = None
        self.remark: str | None = None  # a doubt that a healthy file can raise too
        capture = self._open()
        self.fps = frame_rate(capture)
        # What the header suggests. It may be an estimate, or absent.
        self.stated_frames = max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT))) or None
        first = capture.retrieve()[1] if _advance(capture) is not None else None
        capture.release()
        if first is None:
            raise InputError(
                f"Cannot read {path}: no frame of it can be decoded. Convert it to H.264 MP4."
            )
        self.size = Size.of(first)

    def __iter__(self) -> Iterator[Frame]:
        capture = self._open()
        decoded, time_ms, damaged, skipped = 0, 0.0, 0, 0
        self.problem = self.remark = None
        try:
            while (failures := _advance(capture)) is not None:
                stamp = capture.get(cv2.CAP_PROP_POS_MSEC)
                # Raw streams have no timestamps, and AVI and MPEG have none for their last frames.
                rising = stamp > time_ms or not decoded
                gap = round((stamp - time_ms) * self.fps / 1000) - bool(decoded)
                time_ms = round(max(0.0, stamp) if rising else time_ms + 1000 / self.fps, 3)
                damaged += failures
                # A lost frame keeps its number, so that later ones still match their labels.
                skipped = min(damaged, skipped + max(gap, 0))
                yield Frame(decoded + skipped, time_ms, self._picture(capture))
                decoded += 1
        finally:
            capture.release()
        self._judge(decoded, time_ms + 1000 / self.fps, damaged)

    def sample(self, count: int) -> Iterator[NDArray[np.uint8]]:
        """Up to `count` RGB frames, evenly spread and in order."""
        total = self.stated_frames
        if not total or not self._reaches(total):
            total = self._count()
        capture, position = self._open(), 0
        try:
            for wanted in evenly(count, total):
                if wanted - position > _SEEK_BEYOND_FRAMES and self.stated_frames:
                    capture.set(cv2.CAP_PROP_POS_FRAMES, wanted)
                    position = wanted
                if any(_advance(capture) is None for _ in range(position, wanted + 1)):
                    return
                position = wanted + 1
                yield np.asarray(cv2.cvtColor(self._picture(capture), cv2.COLOR_BGR2RGB))
        finally:
            capture.release()

    def _open(self) -> cv2.VideoCapture:
        try:
            self.path.open("rb").close()
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        capture = cv2.VideoCapture(ffmpeg_name(self.path), cv2.CAP_FFMPEG)
        if not capture.isOpened():
            cut = is_whole(self.path) is False
            cause = "the file is cut short" if cut else "it is damaged, or not a video"
            raise InputError(f"Cannot read {self.path}: {cause}. Copy it again.")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # the default differs between releases
        sides = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)
        try:
            check_frame_size(Size(*(int(capture.get(side)) for side in sides)))
        except InputError as error:
            raise InputError(f"Cannot read {self.path}. {error}") from None
        return capture

    def _picture(self, capture: cv2.VideoCapture) -> NDArray[np.uint8]:
        done, picture = capture.retrieve()
        if not done or Size.of(picture) != self.size:
            raise InputError(f"{self.path} changes its frame size midway. Split it there.")
        return np.asarray(picture)

    def _reaches(self, total: int) -> bool:
        """Whether there are frames near the stated end. Short files are simply counted."""
        if total <= _SEEK_BEYOND_FRAMES:
            return False
        capture = self._open()
        capture.set(cv2.CAP_PROP_POS_FRAMES, total - 2)
        # A seek past the end stops early, or leaves nothing to read.
        reached = capture.grab() and capture.get(cv2.CAP_PROP_POS_FRAMES) >= total - 2
        capture.release()
        return reached

    def _count(self) -> int:
        capture = self._open()
        total = sum(1 for _ in iter(lambda: _advance(capture), None))
        capture.release()
        return total

    def _judge(self, frames: int, end_ms: float, damaged: int) -> None:
        stated = self.stated_frames or 0
        stated_ms = 1000 * stated / self.fps
        ends = f"ends at {clock_text(end_ms)} of {clock_text(stated_ms)}, after {frames} frames"
        whole, far_short = is_whole(self.path), end_ms < stated_ms - 1000
        if whole is False and not frames >= stated > 0:
            self.problem = f"{self.path} is cut short: it {ends}. Copy it again."
        elif damaged:
            self.problem = f"{self.path} is damaged: {damaged} of its frames could not be decoded."
        elif far_short and whole is None:
            self.problem = f"{self.path} {ends}. It may be cut short: copy it again."
        elif far_short:
            self.remark = (
                f"{self.path} {ends}. It was trimmed, its sound runs on, or its end is damaged."
            )


def ffmpeg_name(path: Path) -> str:
    """Absolute, since FFmpeg would take the start of `12:30.mp4` for a protocol."""
    name = str(path.absolute())
    if storable(name) != name:  # OpenCV cannot take it
        raise InputError(f"The name {name!r} is not valid UTF-8. Rename the file.")
    return name


def _advance(capture: cv2.VideoCapture) -> int | None:
    """Decode the next frame. Gives the number of failures before it, or None at the end."""
    return next((failures for failures in range(_RETRIES) if capture.grab()), None)
