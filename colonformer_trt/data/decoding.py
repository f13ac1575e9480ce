"""Frames from a file or a camera: upright, progressive, and in the colours of their tags."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import av
import av.filter
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Box, Color, Size, is_hd
from colonformer_trt.data.pixels import resize, yuv_to_rgb

# Ours, and FFmpeg's names for them.
PIXEL_FORMATS = {"uyvy": "uyvy422", "yuyv": "yuyv422", "nv12": "nv12", "p010": "p010le"}
# For `av.open`. Before PyAV 19, which Python 3.10 lacks, a Latin-1 title would be an error.
ANY_TITLE: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}

_PLANAR = {f"yuv{kind}{layout}p" for kind in ("", "j") for layout in (420, 422, 444)}
_BT709, _UNTAGGED, _BT601 = 1, 2, 5
_MATRICES = {_BT709: "bt709", _BT601: "bt601", 6: "bt601"}
_FULL_RANGE = 2

_converters = threading.local()  # setting one up takes longer than a conversion


class Frame(NamedTuple):
    """Its pixels stay as they were decoded, since most uses need only a small part."""

    number: int  # from 0
    time_ms: float
    pixels: av.VideoFrame | NDArray[np.uint8]  # an array is RGB

    @property
    def size(self) -> Size:
        if isinstance(self.pixels, np.ndarray):
            return Size.of(self.pixels)
        return Size(self.pixels.width, self.pixels.height)

    def rgb(self) -> NDArray[np.uint8]:
        """A new H×W×3 array."""
        return self.pixels.copy() if isinstance(self.pixels, np.ndarray) else _to_rgb(self.pixels)

    def resized(self, part: Box, size: Size) -> NDArray[np.uint8]:
        """RGB. Where it can, it resizes the planes first, as the graph does."""
        frame = self.pixels
        if isinstance(frame, np.ndarray):
            return resize(frame[part.slices], size)
        if frame.format.name in _PLANAR and (color := _color(frame)):
            return yuv_to_rgb((_part(frame, plane, part) for plane in frame.planes), color, size)
        return resize(_to_rgb(frame)[part.slices], size)

    def own_bytes(self, pixel_format: str, color: Color | None) -> NDArray[np.uint8] | None:
        """Its rows as they came, if it has that format and no tag gives another colour standard."""
        frame = self.pixels
        if isinstance(frame, np.ndarray) or frame.format.name != PIXEL_FORMATS.get(pixel_format):
            return None
        if frame.colorspace != _UNTAGGED and _color(frame) != color:
            return None
        if frame.color_range == _FULL_RANGE and not str(color).endswith("full"):
            return None
        row_bytes = frame.width * (1 if pixel_format == "nv12" else 2)
        return np.concatenate([_rows(plane)[:, :row_bytes] for plane in frame.planes])


def tidied(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Deinterlace those that say that they are interlaced, and turn each by its rotation tag."""

    def layout(frame: Frame) -> tuple[object, ...]:
        pixels: Any = frame.pixels
        return pixels.interlaced_frame, pixels.rotation, frame.size, pixels.format.name

    for (interlaced, rotation, *_), alike in groupby(frames, layout):
        turns = round(float(str(rotation)) / 90) % 4
        for frame in _deinterlaced(alike) if interlaced else alike:
            yield frame._replace(pixels=np.rot90(frame.rgb(), turns)) if turns else frame


def _deinterlaced(frames: Iterator[Frame]) -> Iterator[Frame]:
    """One picture for each frame, at the time of its first field. The filter holds one back."""
    waiting: deque[Frame] = deque()
    graph: Any = None

    def ready() -> Iterator[Frame]:
        with suppress(BlockingIOError, EOFError):
            while True:
                pixels = graph.pull()
                yield waiting.popleft()._replace(pixels=pixels)

    for frame in frames:
        pixels: Any = frame.pixels
        if graph is None:
            graph = av.filter.Graph()
            source = graph.add(
                "buffer",
                video_size=str(frame.size),
                pix_fmt=pixels.format.name,
                time_base="1/1000",
                colorspace=str(pixels.colorspace),
                range=str(pixels.color_range),
            )
            graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink"))
            graph.configure()
        waiting.append(frame)
        pixels.pts = round(frame.time_ms)
        graph.push(pixels)
        yield from ready()
    graph.push(None)
    yield from ready()


def _matrix(frame: av.VideoFrame) -> int:
    if frame.colorspace != _UNTAGGED:
        return frame.colorspace
    return _BT709 if is_hd(Size(frame.width, frame.height)) else _BT601


def _color(frame: av.VideoFrame) -> Any:
    full = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
    matrix = _MATRICES.get(_matrix(frame))
    return matrix and f"{matrix}-{'full' if full else 'limited'}"


def _to_rgb(frame: av.VideoFrame) -> NDArray[np.uint8]:
    if not hasattr(_converters, "one"):
        _converters.one = VideoReformatter()
    matrix = None if frame.format.is_rgb else _matrix(frame)
    try:
        converted = _converters.one.reformat(
            frame,
            format="rgb24",
            src_colorspace=matrix,
            src_color_range=frame.color_range,
            threads=1,
        )
    except (av.FFmpegError, OSError):
        raise InputError("Its colour standard cannot be read. Convert it to BT.709.") from None
    return np.array(converted.to_ndarray(), order="C", copy=True if converted is frame else None)


def _rows(plane: Any) -> NDArray[np.uint8]:
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)


def _part(frame: av.VideoFrame, plane: Any, part: Box) -> NDArray[np.uint8]:
    across, down = round(frame.width / plane.width), round(frame.height / plane.height)
    right, bottom = -(-(part.x + part.width) // across), -(-(part.y + part.height) // down)
    return _rows(plane)[part.y // down : bottom, part.x // across : right]
