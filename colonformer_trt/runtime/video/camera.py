"""Live sources, whose frames come on their own clock whether or not they are taken."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import av

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.data.decoding import ANY_TITLE, PIXEL_FORMATS, Frame, tidied
from colonformer_trt.data.video import frame_rate

TIMEOUTS_S = 10.0, 5.0  # to connect, and for each read
RETRY_S = 0.5

_DRIVER = {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2")


class Camera:
    """A camera's number, a device, a named pipe or a stream's URL. Messages call it `label`.

    Iterating gives each frame as it arrives, and connects again whenever they stop, until `close`.
    `size` and `pixel_format` are asked of a device, which may give others.
    """

    problem: str | None = None
    remark = stated_frames = None

    def __init__(
        self, address: str, label: str, size: Size | None = None, pixel_format: str = ""
    ) -> None:
        self._address, self._wanted = address, (size, PIXEL_FORMATS.get(pixel_format))
        self._closed, self._numbers = threading.Event(), count()
        self._ends = Path(address).is_fifo()  # as a file's URL does
        self._label = label
        frames = self._connection()
        if (first := next(frames, None)) is None:
            raise InputError(
                f"Camera {label} gives no picture. Check that it is connected, that no "
                "other program is using it, and that you may read it."
            )
        self.size, self._frames = first.size, chain([first], frames)

    def __iter__(self) -> Iterator[Frame]:
        yield from self._frames
        while not self._ends and not self._closed.wait(RETRY_S):
            yield from self._connection()

    def close(self) -> None:
        self._closed.set()

    def _connection(self) -> Iterator[Frame]:
        try:
            with self._open() as container:
                if stream := container.streams.best("video"):
                    self.fps = frame_rate(stream)
                    is_playlist = container.format.name in ("hls", "dash")
                    self._ends |= ((container.duration if is_playlist else container.size) or 0) > 0
                    yield from tidied(self._decoded(container, stream))
        except (av.FFmpegError, TimeoutError):
            if self._ends:
                self.problem = f"{self._label} broke off before its end."

    def _decoded(self, container: Any, stream: Any) -> Iterator[Frame]:
        asked = time.monotonic()
        for packet in container.demux(stream):
            # On a timeout FFmpeg gives the frames that it held back, which would pass for new.
            if "://" in self._address and time.monotonic() - asked > 0.9 * TIMEOUTS_S[1]:
                raise TimeoutError
            with suppress(av.FFmpegError):  # one bad frame is not the end
                yield from (Frame(next(self._numbers), 0, each) for each in packet.decode())
            asked = time.monotonic()

    def _open(self) -> Any:
        address, (size, pixel_format) = self._address, self._wanted
        brief = {"analyzeduration": "500000"}  # microseconds
        if Path(address).is_fifo():
            return av.open(str(Path(address).absolute()), options=brief, **ANY_TITLE)
        if "://" in address:
            return av.open(address, options=brief, timeout=TIMEOUTS_S, **ANY_TITLE)
        if address.isdigit() and _DRIVER == "v4l2":
            address = f"/dev/video{address}"
        options = {"video_size": str(size)} if size else {}
        if pixel_format:
            with suppress(av.FFmpegError):  # any other format is converted
                own = options | {"input_format": pixel_format}
                return av.open(address, format=_DRIVER, options=own)
        return av.open(address, format=_DRIVER, options=options)


def at_own_pace(frames: Iterator[Frame]) -> Iterator[Frame]:
    """Play a file as a camera would, to rehearse a live run."""
    start = time.monotonic()
    for frame in frames:
        time.sleep(max(0.0, start + frame.time_ms / 1000 - time.monotonic()))
        yield frame
