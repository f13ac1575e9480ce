"""Live sources, whose frames come on their own clock whether or not they are taken."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.data.video import VideoFile, ffmpeg_name, frame_rate

GIVE_UP_MS = 5000  # without a frame


class LiveSource(Protocol):
    """Iterating gives each BGR picture as it arrives, in an array of its own."""

    size: Size
    fps: float
    problem: str | None  # set if the pictures ended when they should not have

    def __iter__(self) -> Iterator[NDArray[np.uint8]]: ...


class Camera:
    """A camera's number, a device, a named pipe or a stream's URL. Messages call it `label`."""

    def __init__(self, address: str, label: str | None = None, size: Size | None = None) -> None:
        """`size` is asked of the device, which may give another."""
        self.problem: str | None = None
        self._label, self._is_pipe = label or address, Path(address).is_fifo()
        self._capture = self._open(address, size)
        self.fps = frame_rate(self._capture)
        first = self._read() if self._capture.isOpened() else None
        if first is None:
            self._capture.release()
            raise InputError(
                f"Camera {self._label} gives no picture. Check that it is connected, that no "
                "other program is using it, and that you may read it."
            )
        self.size = Size.of(first)
        self._first = [first]

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        while (picture := self._first.pop() if self._first else self._read()) is not None:
            if Size.of(picture) != self.size:
                self.problem = f"Camera {self._label} changed its frame size. Start again."
                return
            yield picture
        if not self._is_pipe:  # whose end is its writer's way to finish
            self.problem = f"Camera {self._label} stopped. Check its connection."

    def _open(self, address: str, size: Size | None) -> cv2.VideoCapture:
        if self._is_pipe:
            return cv2.VideoCapture(ffmpeg_name(Path(address)), cv2.CAP_FFMPEG)
        if "://" in address:
            limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 2 * GIVE_UP_MS]
            limits += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, GIVE_UP_MS]
            return cv2.VideoCapture(address, cv2.CAP_FFMPEG, limits)
        if address.isdigit():
            capture = cv2.VideoCapture(int(address))
        else:
            capture = cv2.VideoCapture(address, cv2.CAP_V4L2)
        if size:
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, size.width)
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size.height)
        return capture

    def _read(self) -> NDArray[np.uint8] | None:
        """One bad frame is not the end, so try again for a moment."""
        deadline = time.monotonic() + 0.5
        while True:
            done, picture = self._capture.read()
            if done:
                return np.asarray(picture)
            if time.monotonic() > deadline:
                return None
            time.sleep(0.005)


class Playback:
    """A file played at its own pace, to rehearse a live run without a camera."""

    def __init__(self, video: VideoFile) -> None:
        self._video, self.size, self.fps = video, video.size, video.fps
        self.problem: str | None = None

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        start = time.monotonic()
        for frame in self._video:
            time.sleep(max(0.0, start + frame.time_ms / 1000 - time.monotonic()))
            yield frame.bgr
        self.problem = self._video.problem
