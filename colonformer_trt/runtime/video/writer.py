"""Writing the overlay video, as H.264 that browsers play."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from colonformer_trt.core.errors import InputError
from colonformer_trt.core.frames import Size
from colonformer_trt.data.pixels import resize

_TICKS = 90_000  # a second
_BT601, _LIMITED = 6, 1  # what OpenCV converts to
# Each half second is playable once written. Closing the file makes it an ordinary MP4.
_FRAGMENTS = {"movflags": "hybrid_fragmented", "frag_duration": "500000", "flush_packets": "1"}
_ENCODING = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23"}


def write_video(
    path: Path, pictures: Iterable[tuple[float, NDArray[np.uint8]]], size: Size, fps: float
) -> None:
    """Encode RGB pictures at their times in ms. An odd side gains a black line."""
    even, tick = Size(size.width + size.width % 2, size.height + size.height % 2), -1
    try:
        with av.open(str(path.absolute()), "w", "mp4", container_options=_FRAGMENTS) as container:
            rate = Fraction(fps).limit_denominator(1001)
            stream: Any = container.add_stream("libx264", rate, _ENCODING)
            encoder = stream.codec_context
            encoder.width, encoder.height, encoder.pix_fmt = even.width, even.height, "yuv420p"
            encoder.colorspace, encoder.color_range = _BT601, _LIMITED
            encoder.time_base, encoder.gop_size = Fraction(1, _TICKS), max(1, round(2 * fps))
            for time_ms, picture in pictures:
                planes: Any = cv2.cvtColor(_placed(picture, even), cv2.COLOR_RGB2YUV_I420)
                frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
                tick = max(tick + 1, round(time_ms * _TICKS / 1000))
                frame.pts, frame.time_base = tick, encoder.time_base
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Use --no-overlays.") from None


def _placed(picture: NDArray[np.uint8], size: Size) -> NDArray[np.uint8]:
    """At the top left. One that is too large is shrunk, and keeps its shape."""
    own = Size.of(picture)
    if own == size:
        return picture
    scale = min(1, size.width / own.width, size.height / own.height)
    fitted = Size(max(1, round(scale * own.width)), max(1, round(scale * own.height)))
    canvas = np.zeros((size.height, size.width, 3), np.uint8)
    canvas[fitted.whole.slices] = resize(picture, fitted)
    return canvas
